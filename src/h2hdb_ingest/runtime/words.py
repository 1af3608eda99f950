"""Formatting counts, sizes, durations and times for people to read."""

import re
from collections.abc import Sequence
from datetime import datetime

from humanize import precisedelta
from pydantic import ByteSize

_UNIT_SECONDS = {"days": 86_400, "hours": 3600, "minutes": 60, "seconds": 1}


def counted(count: int, noun: str) -> str:
    """Return "1 copy", "2 copies" or "1,000 days". The noun must have a regular plural."""
    plural = re.sub("(?<=[^aeiou])y$", "ie", noun) + "s"
    return f"{count:,} {noun if count == 1 else plural}"


def first_few(items: Sequence[object], limit: int, note: str = "") -> str:
    """Return "a, b and 3 more", with `note` after it if any are left out."""
    listed, more = ", ".join(map(str, items[:limit])), len(items) - limit
    return f"{listed} and {more:,} more{note}" if more > 0 else listed


def byte_size(count: float) -> str:
    return ByteSize(int(count)).human_readable(decimal=True, separator=" ")


def duration(seconds: float) -> str:
    """Round to the largest unit that fits at least twice, such as "90 minutes" or "3 days"."""
    unit = next((unit for unit, size in _UNIT_SECONDS.items() if seconds >= 2 * size), "seconds")
    rounded = round(seconds / _UNIT_SECONDS[unit]) * _UNIT_SECONDS[unit]
    other_units = {"years", "months", *_UNIT_SECONDS} - {unit}
    return precisedelta(rounded, minimum_unit=unit, suppress=other_units)


def local_time(moment: datetime) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M %Z}"
