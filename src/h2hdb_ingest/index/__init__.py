"""The local picture of the library: a cache that the catalog can always re-seed."""
