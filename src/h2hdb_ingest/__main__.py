"""`python -m h2hdb_ingest`."""

from h2hdb_ingest.cli.main import main

if __name__ == "__main__":
    raise SystemExit(main())
