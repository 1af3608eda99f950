"""What the fork server imports once, so that the workers forked from it need not."""

import importlib
import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # A process that forks must have no other threads.

import imagecodecs
from PIL import Image

Image.init()
for codec in ("jpeg8_decode", "png_decode", "webp_decode", "cms_transform"):
    getattr(imagecodecs, codec)  # Each is loaded on first use.
for module in (
    "concurrent.futures.process",
    "PIL.ImageCms",
    "pic_scale",
    "h2hdb_ingest.cbz.book",
    "h2hdb_ingest.imaging.pages",
    "h2hdb_ingest.workers.process",
):
    importlib.import_module(module)
