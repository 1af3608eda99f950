"""The settings, and the file that they come from."""

from h2hdb_ingest.config.file import load_catalog as load_catalog
from h2hdb_ingest.config.file import load_config as load_config
from h2hdb_ingest.config.settings import Books as Books
from h2hdb_ingest.config.settings import Cluster as Cluster
from h2hdb_ingest.config.settings import Config as Config
from h2hdb_ingest.config.settings import Deduplication as Deduplication
from h2hdb_ingest.config.settings import Komga as Komga
from h2hdb_ingest.config.settings import Paths as Paths
from h2hdb_ingest.config.settings import Resident as Resident
from h2hdb_ingest.config.settings import Retention as Retention
from h2hdb_ingest.config.settings import is_private_line as is_private_line
