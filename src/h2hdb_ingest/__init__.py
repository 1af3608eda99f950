"""Turn a folder of downloaded galleries into an h2hdb catalog, CBZs and a Komga library.

The supported names are those in an `__all__`: here, in `scan`, `errors` and `bootstrap`.
Every other module is private. CBZ workers import this file, so it imports nothing.
"""

__all__ = ["__version__"]

__version__ = "1.2.0"
