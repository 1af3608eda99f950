"""Turning one source file into a page that is ready to be written to a book."""

import io
import os
import tempfile
from collections.abc import Callable
from typing import IO, NamedTuple

from h2hdb_ingest.cbz.job import ClusterPages
from h2hdb_ingest.model import Profile
from h2hdb_ingest.policy import pages as policy
from h2hdb_ingest.workers.memory import TooLargeError

_SPOOL_BYTES = 4 << 20


class Page(NamedTuple):
    """A page's suffix and content. If `encoded` is None, the source is stored unchanged."""

    suffix: str
    encoded: IO[bytes] | None = None
    warning: str | None = None


def render_page(
    source: IO[bytes],
    name: str,
    size: int,
    profile: Profile,
    earlier: bytes | None = None,
    claim: Callable[[int], None] = lambda _: None,
) -> Page:
    head = source.read(policy.SIGNATURE_BYTES)
    suffix = policy.detect_suffix(head) or policy.image_suffix(name) or ""
    if profile.format == "original":
        return Page(suffix)
    from h2hdb_ingest.imaging.pages import convert_page  # `original` needs no imaging library.

    try:
        if size > policy.MAX_PAGE_BYTES:
            raise TooLargeError(f"has more than {policy.MAX_PAGE_BYTES >> 20} MiB")
        claim(2 * size)
        data = head + source.read(size - len(head))
        converted, warning = convert_page(data, profile, earlier, claim)
    except TooLargeError as error:
        return Page(suffix, warning=f"{error}; stored unchanged")
    if converted:
        return Page(policy.detect_suffix(converted) or suffix, _spooled(converted), warning)
    return Page(suffix, io.BytesIO(data) if size <= _SPOOL_BYTES else None, warning)


def page_from_ahead(ahead: ClusterPages | None, sha256: str) -> Page | None:
    """Return the page that the cluster encoded from this source, if there is one."""
    if not (ahead and (place := ahead.pages.get(sha256))):
        return None
    with ahead.path.open("rb") as spool:
        data = os.pread(spool.fileno(), place.size, place.offset)
    suffix = len(data) == place.size and policy.detect_suffix(data)
    return Page(suffix, _spooled(data), place.warning) if suffix else None


def _spooled(data: bytes) -> IO[bytes]:
    spool = tempfile.SpooledTemporaryFile(_SPOOL_BYTES)  # noqa: SIM115
    spool.write(data)
    spool.seek(0)
    return spool
