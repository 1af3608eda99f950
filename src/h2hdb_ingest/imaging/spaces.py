"""Colour that a file states by numbers, turned into the ICC profile that says the same."""

import functools
from typing import NamedTuple

from h2hdb_ingest.imaging import codecs

# The x and y of white, red, green and blue.
type Primaries = tuple[float, ...]

_D65 = (0.3127, 0.329)
SRGB_PRIMARIES = (*_D65, 0.64, 0.33, 0.3, 0.6, 0.15, 0.06)
# By their code points in ITU-T H.273.
_PRIMARIES = {
    4: (0.31, 0.316, 0.67, 0.33, 0.21, 0.71, 0.14, 0.08),
    5: (*_D65, 0.64, 0.33, 0.29, 0.6, 0.15, 0.06),
    6: (*_D65, 0.63, 0.34, 0.31, 0.595, 0.155, 0.07),
    7: (*_D65, 0.63, 0.34, 0.31, 0.595, 0.155, 0.07),
    9: (*_D65, 0.708, 0.292, 0.17, 0.797, 0.131, 0.046),
    11: (0.314, 0.351, 0.68, 0.32, 0.265, 0.69, 0.15, 0.06),
    12: (*_D65, 0.68, 0.32, 0.265, 0.69, 0.15, 0.06),
}
_GAMMAS = {4: 2.2, 5: 2.8, 8: 1.0, 17: 2.6}
_HIGH_DYNAMIC_RANGE = (16, 18)


class Space(NamedTuple):
    """With no `gamma`, the curve is sRGB's."""

    primaries: Primaries = SRGB_PRIMARIES
    gamma: float | None = None

    @classmethod
    def coded(cls, primaries: int, transfer: int) -> Space:
        if transfer in _HIGH_DYNAMIC_RANGE:  # It has no one right look on paper.
            return cls()
        return cls(_PRIMARIES.get(primaries, SRGB_PRIMARIES), _GAMMAS.get(transfer))

    @classmethod
    def measured(cls, primaries: Primaries, gamma: float) -> Space:
        """Editors write sRGB as its primaries with a gamma of about 2.2."""
        is_srgb = all(abs(a - b) < 0.005 for a, b in zip(primaries, SRGB_PRIMARIES, strict=True))
        return cls() if is_srgb and abs(gamma / 2.2 - 1) < 0.05 else cls(primaries, gamma)


@functools.lru_cache(maxsize=8)
def profile_for(space: Space, *, grey: bool) -> bytes | None:
    """None for sRGB, and for numbers that make no colour space, which viewers ignore too."""
    if space == Space() or (grey and space.gamma is None):
        return None
    curve = {"gamma": space.gamma} if space.gamma else {"transferfunction": "srgb"}
    colours = {} if grey else {"whitepoint": space.primaries[:2], "primaries": space.primaries[2:]}
    make = codecs.library().cms_profile
    try:
        return bytes(make("gray" if grey else "rgb", **colours, **curve))
    except ValueError, RuntimeError:
        return None
