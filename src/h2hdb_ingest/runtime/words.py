"""Numbers as people read them."""

from pydantic import ByteSize


def counted(count: int, noun: str) -> str:
    plural = f"{noun[:-1]}ies" if noun.endswith("y") else f"{noun}s"
    return f"{count:,} {noun if count == 1 else plural}"


def byte_size(count: float) -> str:
    return ByteSize(count).human_readable(decimal=True, separator=" ")
