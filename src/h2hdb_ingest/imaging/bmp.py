"""The colour profile in a BMP's longest header, which Pillow passes over."""

import struct

_HEADER_AT, _KIND_AT, _PROFILE_AT = 14, 70, 126
_VERSION_5 = 124


def embedded_profile(data: bytes) -> bytes | None:
    header_bytes = int.from_bytes(data[_HEADER_AT : _HEADER_AT + 4], "little")
    if header_bytes < _VERSION_5 or data[_KIND_AT : _KIND_AT + 4] != b"DEBM":
        return None
    offset, size = struct.unpack_from("<II", data, _PROFILE_AT)
    return data[_HEADER_AT + offset : _HEADER_AT + offset + size]
