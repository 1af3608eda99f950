"""Building books in worker processes."""
