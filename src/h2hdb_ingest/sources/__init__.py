"""Reading a gallery's files, for hashing, building, repairing and thumbnails."""
