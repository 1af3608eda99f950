"""The scanner's options, and the file names that it ignores."""

import fnmatch
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache

from h2hdb_ingest.errors import RefusedError

# Files and folders that desktops, file servers and sync tools create.
CLUTTER = (
    *("._*", ".DS_Store", "__MACOSX", ".AppleDouble", ".AppleDB", ".AppleDesktop", "Icon\r"),
    *(".Spotlight-V100", ".fseventsd", ".TemporaryItems", ".DocumentRevisions-V100"),
    *(".localized", ".apdisk", "Network Trash Folder", "Temporary Items"),
    *("Thumbs.db", "Thumbs.db:encryptable", "ehthumbs*.db", "desktop.ini", "*:Zone.Identifier"),
    *("$RECYCLE.BIN", "RECYCLER", "System Volume Information", ".picasa.ini", "ZbThumbnail.info"),
    *("@eaDir", "@tmp", "@SynoResource", "@sharebin", "#recycle", "#snapshot"),
    *(".SynologyWorkingDirectory", "@Recycle", "@Recently-Snapshot", ".@__*", "@__thumb"),
    *(".streams", ".recycle", ".Recycle.Bin", ".wdmc", ".zfs", ".snapshot", ".snapshots"),
    *(".Trash", ".Trash-*", ".Trashes", "lost+found", ".directory", ".thumbnails", ".nomedia"),
    *(".stfolder", ".stversions", ".stignore", ".syncthing.*", ".sync", ".dropbox*"),
    *(".nfs[0-9a-f]*", ".smbdelete*", ".fuse_hidden*", ".*.swp", "galleryinfo.txt~"),
)


@dataclass(frozen=True, slots=True, kw_only=True)
class ScanOptions:
    batch_galleries: int = 128
    batch_files: int = 2048
    hash_workers: int = 4
    ignore: tuple[str, ...] = ()
    trust_inodes: bool = True
    max_gid: int = 2**63 - 1
    # Containers other than ZIP are read in spawned processes, which import the main module.
    other_formats: bool = False
    page_memory_mb: int | None = None

    def __post_init__(self) -> None:
        if min(self.batch_galleries, self.batch_files, self.hash_workers) < 1:
            raise RefusedError("Batch sizes and the number of hash workers must be at least 1")


class Ignored:
    """Matches clutter and the user's globs. A glob that starts with `!` re-includes names."""

    def __init__(self, globs: Sequence[str]) -> None:
        self._clutter = _matcher(CLUTTER)
        self._excluded = _matcher([glob for glob in globs if not glob.startswith("!")])
        self._included = _matcher([glob[1:] for glob in globs if glob.startswith("!")])
        # Every file is checked on every pass, and most galleries use the same page names.
        self._cached_match = lru_cache(4096)(self._match)

    def __contains__(self, name: str) -> bool:
        return self._cached_match(name)

    def _match(self, name: str) -> bool:
        # A title can begin like clutter, but clutter never ends in a bracketed gid.
        name = name.lower()
        clutter = self._clutter(name) and not name.endswith("]")
        return (clutter or self._excluded(name)) and not self._included(name)


def _matcher(globs: Sequence[str]) -> Callable[[str], bool]:
    # Each glob also matches literally, since folder names often contain brackets.
    literals = {glob.lower() for glob in globs}
    patterns = [fnmatch.translate(glob) for glob in literals if re.search(r"[*?[]", glob)]
    if not patterns:
        return literals.__contains__
    match = re.compile("|".join(patterns)).match
    return lambda name: name in literals or bool(match(name))
