"""Lazy access to imagecodecs. Its NumPy is slow to import, and crashes below x86-64-v2."""

import logging
from types import ModuleType

from h2hdb_ingest.errors import GalleryError

# libpng warns about harmless flaws, without naming the page.
logging.getLogger("imagecodecs").setLevel(logging.ERROR)

CPU_REMEDY = "In a virtual machine, set the CPU type to host or x86-64-v2."
usable = True


def library() -> ModuleType:
    if not usable:
        raise GalleryError(
            "A page's colours need NumPy, which does not run on this CPU", CPU_REMEDY
        )
    import imagecodecs

    return imagecodecs
