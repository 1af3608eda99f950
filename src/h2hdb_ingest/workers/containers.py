"""Unpacking a container in a worker, under the memory budget and a time limit."""

import io
import resource
import signal
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from h2hdb_ingest.errors import GalleryError
from h2hdb_ingest.model import SourceFile
from h2hdb_ingest.policy.names import as_text, leaf
from h2hdb_ingest.sources.archive import REPACK
from h2hdb_ingest.sources.source import GalleryFiles
from h2hdb_ingest.sources.unpacking import Claim, UnpackedArchive, read_container
from h2hdb_ingest.workers.memory import PageBudget, TooLargeError

# A member that takes longer gets its worker killed by SIGPROF.
MEMBER_CPU_SECONDS = 120
# What a listing may bring back to the main process: the largest metadata file, and all of them.
_MAX_KEPT_BYTES, _MAX_TOTAL_KEPT_BYTES = 8 << 20, 32 << 20
# The address space that loading an unpacker's libraries takes.
_LIBRARY_BYTES = 128 << 20
_PREVIEW_SIDE = 1024
_OUT_OF_MEMORY = "needs more memory than a page may take"


def list_container(
    path: str, kept_suffixes: tuple[str, ...], budget: PageBudget
) -> UnpackedArchive:
    """Hash every member, and keep in memory the small ones whose names have these suffixes."""
    spool = io.BytesIO()

    def keep(name: str, size: int) -> bool:
        if spool.tell() > _MAX_TOTAL_KEPT_BYTES:
            cause = f"It has more than {_MAX_TOTAL_KEPT_BYTES >> 20} MiB of metadata"
            raise GalleryError(cause, REPACK)
        return size <= _MAX_KEPT_BYTES and name.lower().endswith(kept_suffixes)

    with _limits(path, budget) as claim:
        return read_container(path, spool, claim, keep=keep)


def unpack(
    source: GalleryFiles,
    files: Iterable[SourceFile],
    budget: PageBudget,
    short_side: int = _PREVIEW_SIDE,
    folder: Path | None = None,
) -> None:
    """Let `source` open these files, by unpacking any that need it to a temporary file in `folder`.

    The caller must hold no memory of the budget.
    """
    for path, names in source.packed_members(files).items():
        with _limits(path, budget) as claim, ExitStack() as stack:
            spool = stack.enter_context(tempfile.TemporaryFile(dir=folder))
            archive = read_container(path, spool, claim, wanted=names, short_side=short_side)
            source.add_unpacked(archive)
            stack.pop_all()


@contextmanager
def _limits(path: str, budget: PageBudget) -> Iterator[Claim]:
    """Limit this process's memory and CPU time while it unpacks the container at `path`."""

    def claim_for_member(needed: int, *, is_guess: bool = False) -> None:
        signal.setitimer(signal.ITIMER_PROF, MEMBER_CPU_SECONDS)
        claim(min(needed, int(budget.largest_page)) if is_guess else needed)

    # A claim is an estimate, so the kernel holds a parser to what the largest page may take.
    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    in_use = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
    most = in_use + _LIBRARY_BYTES + int(budget.largest_page)
    if soft == resource.RLIM_INFINITY or most < soft:
        resource.setrlimit(resource.RLIMIT_DATA, (most, hard))
    try:
        with budget.reserve() as claim:
            yield claim_for_member
    except MemoryError as error:
        detail = error if isinstance(error, TooLargeError) else _OUT_OF_MEMORY
        cause = f"Unpacking {as_text(leaf(path))} {detail}"
        remedy = f"Raise paths.page_memory_mb. {REPACK}"
        raise GalleryError(cause, remedy, transient=True) from error
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        resource.setrlimit(resource.RLIMIT_DATA, (soft, hard))
