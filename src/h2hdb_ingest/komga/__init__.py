"""The current-only library that Komga reads."""
