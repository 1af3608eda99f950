"""Damage to a JPEG that viewers shrug off."""

END = b"\xff\xd9"
_START_OF_SCAN = 0xDA
_APPLICATIONS, _COMMENT = range(0xE0, 0xF0), 0xFE
# The segments that change how it looks, each with the least length at which it is whole.
_NEEDED = {b"Exif\0\0": 14, b"ICC_PROFILE\0": 14, b"Adobe": 12}


def mended(data: bytes) -> bytes:
    """Without the optional segments that say nothing about its looks."""
    kept, at = [data[:2]], 2
    while at + 4 <= len(data) and data[at] == 0xFF and data[at + 1] != _START_OF_SCAN:
        marker, end = data[at + 1], at + 2 + int.from_bytes(data[at + 2 : at + 4])
        body = data[at + 4 : end]
        is_needed = any(body.startswith(tag) and len(body) >= size for tag, size in _NEEDED.items())
        if is_needed or not (marker in _APPLICATIONS or marker == _COMMENT):
            kept.append(data[at:end])
        at = end
    return b"".join([*kept, data[at:]])
