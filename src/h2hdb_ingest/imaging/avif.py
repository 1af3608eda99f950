"""What an AVIF's boxes say that Pillow passes over: its colour space, and the part to show."""

import struct

from h2hdb_ingest.imaging.spaces import Space

type Box = tuple[int, int, int, int]


def stated_space(data: bytes) -> Space | None:
    for kind, body in _properties(data):
        if kind == b"colr" and bytes(body[:4]) == b"nclx" and len(body) >= 8:
            return Space.coded(*struct.unpack_from(">HH", body, 4))
    return None


def shown_part(data: bytes, width: int, height: int) -> Box | None:
    for kind, body in _properties(data):
        if kind == b"clap" and len(body) == 32:
            numbers = struct.unpack(">4IiIiI", body)
            if all(numbers[1::2]):
                wide, high, right, down = (
                    a / b for a, b in zip(numbers[::2], numbers[1::2], strict=True)
                )
                # Browsers follow only a crop that keeps the top left corner.
                cornered = (width - wide) / 2 + right == (height - high) / 2 + down == 0
                if cornered and 1 <= wide <= width and 1 <= high <= height:
                    return 0, 0, int(wide), int(high)
    return None


def _properties(data: bytes) -> list[tuple[bytes, memoryview]]:
    body = memoryview(data)
    for wanted, header in ((b"meta", 4), (b"iprp", 0), (b"ipco", 0)):
        body = next((b[header:] for kind, b in _boxes(body) if kind == wanted), memoryview(b""))
    return _boxes(body)


def _boxes(body: memoryview) -> list[tuple[bytes, memoryview]]:
    boxes: list[tuple[bytes, memoryview]] = []
    at = 0
    while (size := int.from_bytes(body[at : at + 4])) >= 8 and len(boxes) < 1000:
        boxes.append((bytes(body[at + 4 : at + 8]), body[at + 8 : at + size]))
        at += size
    return boxes
