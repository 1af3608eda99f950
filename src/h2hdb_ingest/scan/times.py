"""The times in a metadata file: in UTC and to the minute, however they are spelled."""

import re
from datetime import UTC, datetime

_ISO = re.compile(r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d(:\d\d)?", re.ASCII)
_YEAR_FIRST = re.compile(r"\d{4}\D")
# Two readings that share no default show which parts the text leaves out.
_DEFAULTS = (datetime(2000, 1, 1, 0, 0), datetime(2004, 3, 3, 3, 3))  # noqa: DTZ001


def parse_time(text: str) -> datetime:
    """Raises ValueError, with the rest of a sentence, unless `text` has exactly one meaning."""
    try:
        readings = {datetime.fromisoformat(text)} if _ISO.fullmatch(text) else _readings(text)
    except ValueError, ArithmeticError:
        raise ValueError("is not a valid date and time") from None
    if len(readings) > 1:
        raise ValueError("is ambiguous or incomplete")
    time = readings.pop().replace(second=0, microsecond=0)
    if not 1900 <= time.year < 3000:
        raise ValueError("has an impossible year")
    return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)


def _readings(text: str) -> set[datetime]:
    from dateutil import parser  # Late, because nearly every file has the downloader's spelling.

    if len(text) > 64:
        raise ValueError(text)
    day_or_year_first = not _YEAR_FIRST.match(text)
    orders = [(False, False), (day_or_year_first, False), (False, day_or_year_first)]
    return {
        parser.parse(text, default=default, dayfirst=day, yearfirst=year, tzinfos=_offset)
        for default in _DEFAULTS
        for day, year in orders
    }


def _offset(zone: str | None, offset: int | None) -> int | None:
    if zone and offset is None:  # An abbreviation such as CST has several meanings.
        raise ValueError(zone)
    return offset


def file_time(modified_ns: int) -> datetime:
    """A file's mtime in UTC, rounded as `st_mtime` is, and within what databases store."""
    seconds, nanoseconds = divmod(min(max(modified_ns, 0), 2**63 - 1), 10**9)
    return datetime.fromtimestamp(seconds + nanoseconds * 1e-9, UTC)
