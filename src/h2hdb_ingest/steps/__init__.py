"""The steps of a pass, one module each, and what they share. `sync.py` lists them in order."""
