"""Finding books that look alike: candidates by hash, confirmed on pixels."""
