"""Shared infrastructure: durable writes, locks, SQLite, tasks, progress and logging."""
