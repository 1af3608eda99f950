"""`h2hdb-ingest-bootstrap` and `python -m h2hdb_ingest.bootstrap`."""

from collections.abc import Sequence

from h2hdb_ingest.cli.arguments import bootstrap_parser
from h2hdb_ingest.cli.main import execute

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> int:
    """Publish a new catalog's first revision. Returns the exit code."""
    return execute(bootstrap_parser(), argv)


if __name__ == "__main__":
    raise SystemExit(main())
