"""Showing that a worker makes the very same pages as this machine. Both sides run this."""

import hashlib
import importlib.metadata
import importlib.resources
import io
import random
from dataclasses import replace
from typing import NamedTuple

import h2hdb_ingest
from h2hdb_ingest.cbz.job import BookJob
from h2hdb_ingest.model import Profile

_LIBRARIES = ("pillow", "pic-scale", "imagecodecs")
_INSIDE_PILLOW = ("libjpeg_turbo", "webp", "littlecms2", "avif")
# An odd size, so that the ends of rows take the slow path of any vector code.
_SAMPLE_SIZE, _SAMPLE_SIDE = (211, 307), 96


class Proof(NamedTuple):
    """What this machine has, and what it makes of some sample pages."""

    versions: dict[str, str | None]
    profile: Profile
    samples: list[bytes]
    results: list[bytes | None]


def versions() -> dict[str, str | None]:
    from PIL import features

    # Between two releases, the version does not tell one commit from another.
    imaging = importlib.resources.files("h2hdb_ingest.imaging").iterdir()
    code = sorted(file.read_bytes() for file in imaging if file.name.endswith(".py"))
    return {
        "h2hdb-ingest": h2hdb_ingest.__version__,
        **{name: importlib.metadata.version(name) for name in _LIBRARIES},
        **{f"Pillow's {name}": features.version(name) for name in _INSIDE_PILLOW},
        "imaging code": hashlib.sha256(b"".join(code)).hexdigest()[:12],
    }


def make_proof(job: BookJob) -> Proof:
    """Equal versions may still round differently on another kind of CPU, which this shows."""
    from PIL import Image

    from h2hdb_ingest.imaging.pages import convert_page

    width, height = _SAMPLE_SIZE
    noise = Image.frombytes("RGBA", _SAMPLE_SIZE, random.Random(0).randbytes(4 * width * height))
    samples = []
    for mode, kind in (("RGB", "JPEG"), ("L", "JPEG"), ("RGBA", "PNG"), ("RGB", "WEBP")):
        noise.convert(mode).save(sample := io.BytesIO(), kind)
        samples.append(sample.getvalue())
    profile = replace(job.profile, max_short_side=_SAMPLE_SIDE)
    return Proof(versions(), profile, samples, [convert_page(s, profile).data for s in samples])


def differences(theirs: dict[str, str | None], ours: dict[str, str | None]) -> str:
    return "; ".join(
        f"its {name} is {theirs.get(name)}, and ours {version}"
        for name, version in ours.items()
        if theirs.get(name) != version
    )
