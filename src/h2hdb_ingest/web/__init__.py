"""The web page: a second face over the same operations as the commands."""
