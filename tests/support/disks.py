"""Filling a disk that the `small_disk` fixture has mounted."""

import shutil


def fill_disk(ballast, spare=0):
    ballast.write_bytes(bytes(shutil.disk_usage(ballast.parent).free - spare))
