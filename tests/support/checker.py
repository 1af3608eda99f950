"""The invariants that must hold after every completed pass, whatever went before it."""

import hashlib

_GROUPS = {"flat": "", "date-yyyy": "%Y", "date-yyyy-mm": "%Y/%m", "date-yyyy-mm-dd": "%Y/%m/%d"}


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def rot(path):
    """Flip one bit in the file."""
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


def signatures(root):
    """Return a value that changes if anything below `root` is written, added or removed."""
    entries = (top / name for top, folders, files in root.walk() for name in folders + files)
    return {p: (s.st_ino, s.st_mtime_ns, s.st_ctime_ns) for p in entries for s in [p.lstat()]}


def check_invariants(library):
    queued = {request.gid for request in library.core.get_download_requests()}
    assert queued == library.expected_downloads
    assert library.core.get_catalog_projection_publication_receipt(pending_only=True) is None
    assert library.core.get_working_catalog_build() is None
    if library.config.paths.cbz_path:
        _check_books(library)


def _check_books(library):
    group = _GROUPS[library.config.paths.cbz_grouping]
    wanted = {}
    for publication in library.publications().values():
        [artifact] = publication.artifacts
        library.ever_published[artifact.location] = artifact.sha256, artifact.size_bytes
        folder = library.komga / publication.published_at.strftime(group)
        if library.config.paths.cbz_folders:  # The layout tests check the folder.
            [folder] = [top for top, _, files in library.komga.walk() if artifact.name in files]
        wanted[folder / artifact.name] = artifact
    for location, promised in library.ever_published.items():
        assert (sha256(location), location.stat().st_size) == promised

    for name, content in library.operator_files.items():
        assert (library.komga / name).read_bytes() == content
    present = {path for path in library.komga.rglob("*") if not path.is_dir()}
    # A killed pass leaves temporary files, which are removed only once they are stale.
    temporaries = set(library.komga.rglob(".h2hdb-ingest-projection-*"))
    foreign = {library.komga / name for name in library.operator_files}
    assert present - temporaries - foreign == set(wanted)
    for copy, artifact in wanted.items():
        assert sha256(copy) == artifact.sha256
        assert not copy.is_symlink()
        assert not copy.samefile(artifact.location)
