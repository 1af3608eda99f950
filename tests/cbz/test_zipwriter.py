"""Archives as two independent readers see them."""

import io
import shutil
import subprocess
import tempfile
import tracemalloc
import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from h2hdb_ingest.cbz.zipwriter import ZipWriter
from support import unavailable


def write(archive, members, comment=b""):
    with tempfile.TemporaryFile() as directory:
        writer = ZipWriter(archive, directory)
        for name, content in members:
            writer.add(name, io.BytesIO(content))
        writer.finish(comment)
    archive.flush()


def unzip_accepts(archive):
    if not shutil.which("unzip"):
        unavailable("Info-ZIP's unzip is not installed")
    return subprocess.run(["unzip", "-tq", archive.name], capture_output=True).returncode == 0


contents = st.binary() | st.sampled_from([2**20 - 1, 2**20, 2**20 + 1]).map(lambda n: b"x" * n)


@settings(max_examples=40)
@given(
    st.dictionaries(st.text("abc019._-", min_size=1).map("p".__add__), contents, min_size=1),
    st.text("{}:ab").map(str.encode),
)
def test_members_come_back_whole_stored_and_in_order(members, comment):
    with tempfile.NamedTemporaryFile() as archive:
        write(archive, members.items(), comment)
        assert unzip_accepts(archive)
        with zipfile.ZipFile(archive.name) as reader:
            assert [(name, reader.read(name)) for name in reader.namelist()] == list(
                members.items()
            )
            assert reader.comment == comment
            # No compression and no data descriptor.
            assert {(info.compress_type, info.flag_bits) for info in reader.infolist()} == {(0, 0)}


@pytest.mark.slow
def test_more_than_65535_members_in_constant_memory():
    with tempfile.NamedTemporaryFile() as archive:
        tracemalloc.start()
        write(archive, ((f"{number}", b"%d" % number) for number in range(66_000)))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 2 << 20
        assert unzip_accepts(archive)
        with zipfile.ZipFile(archive.name) as reader:
            assert (len(reader.namelist()), reader.read("65999")) == (66_000, b"65999")


def test_members_beyond_4_gib():
    with tempfile.NamedTemporaryFile() as archive, tempfile.TemporaryFile() as directory:
        writer = ZipWriter(archive, directory)
        writer.add("near", io.BytesIO(b"near"))
        archive.seek(5 << 30)  # A hole stands in for the members between.
        writer.add("far", io.BytesIO(b"far"))
        writer.finish(b"")
        archive.flush()
        assert unzip_accepts(archive)
        with zipfile.ZipFile(archive.name) as reader:
            assert (reader.read("near"), reader.read("far")) == (b"near", b"far")
