"""The immutable artifact store, its lock and its state."""
