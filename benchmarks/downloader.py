"""`downloader.py CORE_JSON DOWNLOADS SPARES`: the real h2hdb-downloader, with no site behind it.

It runs in an environment of its own. Each download moves one folder out of SPARES.
"""

import asyncio
import sys
from pathlib import Path

import h2hdb
from h2h_galleryinfo_parser import GalleryURLParser
from h2hdb_downloader import Downloader, TagCascadePolicy

core_file, downloads, spares = map(Path, sys.argv[1:])


class Site:
    async def download(self, gallery):
        name = f"Volume {gallery.gid} [{gallery.gid}]"
        (spares / name).rename(downloads / name)
        return True


async def main():
    core = h2hdb.open_database(h2hdb.load_config(core_file))
    downloader = Downloader(Site(), core, wait4client=0, retry2download=0, turn_poll_seconds=1)
    for gid in sorted(int(folder.name.split()[1]) for folder in spares.iterdir()):
        gallery = GalleryURLParser(f"https://e-hentai.org/g/{gid}/0a1b2c3d4e/")
        await downloader.deep_download_by_gallery(gallery, TagCascadePolicy((), ()))
        assert core.get_candidate_states([gid])[gid].cataloged
        print("downloaded", gid, flush=True)
        await asyncio.sleep(20)


asyncio.run(main())
