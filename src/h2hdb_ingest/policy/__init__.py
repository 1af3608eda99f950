"""Pure functions that decide: digests, winners, names and scope."""
