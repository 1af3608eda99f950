"""The steps of a pass, in the order that `sync.py` takes them."""
