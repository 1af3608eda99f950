"""One reader for each downloader's metadata file. `readers.py` lists them."""
