"""The streaming digests, compared with direct implementations of their definitions."""

import hashlib
import json
import operator
from functools import reduce

from hypothesis import given
from hypothesis import strategies as st

from h2hdb_ingest.policy.digests import ContentDigest, ManifestDigest, ObservationDigest

METADATA = "ab" * 32
hashes = st.binary(min_size=32, max_size=32)
file_lists = st.lists(
    st.fixed_dictionaries(
        {"name": st.text(), "sha256": hashes.map(bytes.hex), "size": st.integers(0, 2**32)}
    )
)


def compact(value):
    return json.dumps(value, sort_keys=True, separators=(",", ":")).encode()


def streamed(digest, files):
    for file in files:
        digest.add(**file)
    return digest.finish(METADATA)


@given(file_lists)
def test_the_manifest_digest(files):
    whole = compact({"files": files, "metadata": METADATA, "version": 1})
    assert streamed(ManifestDigest(), files) == hashlib.sha256(whole).hexdigest()


@given(file_lists)
def test_the_observation_digest_in_any_order(files):
    leaves = [
        int(hashlib.sha256(b"h2h-source-file-v2\0" + compact(f)).hexdigest(), 16) for f in files
    ]
    totals = f"{len(leaves):032x}{sum(leaves) % 2**256:064x}{reduce(operator.xor, leaves, 0):064x}"
    expected = hashlib.sha256(b"h2h-source-manifest-v2\0" + bytes.fromhex(METADATA + totals))
    assert streamed(ObservationDigest(), reversed(files)) == expected.hexdigest()


@given(st.lists(hashes).map(sorted))
def test_the_content_digest_is_null_without_files(pages):
    digest = ContentDigest()
    for page in pages:
        digest.add(page)
    assert digest.finish() == (hashlib.sha256(b"".join(pages)).hexdigest() if pages else None)
