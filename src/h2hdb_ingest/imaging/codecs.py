"""imagecodecs, which needs NumPy: slow to import, and fatal on a CPU below x86-64-v2."""

import logging
from types import ModuleType

from h2hdb_ingest.errors import GalleryError

# libpng remarks on harmless flaws, and without the page's name.
logging.getLogger("imagecodecs").setLevel(logging.ERROR)

usable = True


def library() -> ModuleType:
    if not usable:
        raise GalleryError(
            "A page's colours need NumPy, which does not run on this CPU",
            "In a virtual machine, set the CPU type to host or x86-64-v2.",
        )
    import imagecodecs

    return imagecodecs
