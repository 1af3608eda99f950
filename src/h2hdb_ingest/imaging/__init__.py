"""One page: bytes in and bytes out. It knows no path and no index."""
