"""The web page, which calls the same operations as the command line."""
