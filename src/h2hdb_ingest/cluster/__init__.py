"""Encoding pages on a Dask cluster. Nothing imports this unless `cluster.address` is set."""
