"""Reading a gallery's files: the one way for hashing, building, repairing and thumbnails."""
