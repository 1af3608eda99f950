"""The index: a SQLite cache of what the scans found and what the catalog has published."""
