"""What the commands share that only look: no lease, no lock, and no line in the log."""

from argparse import Namespace

from h2hdb_ingest.catalog.core import Catalog
from h2hdb_ingest.config import load_config


def quiet_catalog(arguments: Namespace) -> Catalog:
    catalog = Catalog(load_config(arguments.config))
    catalog.silence_logging()
    return catalog
