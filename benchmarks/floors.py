"""What no implementation can avoid: decoding each page, and a stat of each file."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

from PIL import Image


def decoding_seconds(root):
    """With Pillow at full size, on all cores. Its decoders release the GIL."""
    pages = [path for path in root.glob("*/*") if path.suffix != ".txt"]
    started = time.perf_counter()
    with ThreadPoolExecutor(os.process_cpu_count()) as threads:
        list(threads.map(_decode, pages))
    return time.perf_counter() - started


def stat_walk_seconds(root):
    started = time.perf_counter()
    for folder in os.scandir(root):
        for entry in os.scandir(folder):
            entry.stat()
    return time.perf_counter() - started


def _decode(path):
    with Image.open(path) as page:
        page.load()
