"""Offloading pages to a Dask cluster. Only `client` and `offload` load Dask on import."""
