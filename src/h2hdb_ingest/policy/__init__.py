"""Pure rules: digests, deduplication, names, formats and scope."""
