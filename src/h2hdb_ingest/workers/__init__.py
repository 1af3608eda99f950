"""The pool of worker processes, and the memory budget that they share."""
