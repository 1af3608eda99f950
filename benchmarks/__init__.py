"""Speed, size and memory, as ratios against PyPI's h2hdb-ingest within one run."""
