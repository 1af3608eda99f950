"""Logging: structlog events are rendered as one line each and sent to the core's logger."""

import json
import logging
from datetime import UTC, datetime
from pathlib import PurePath

import structlog
from structlog.typing import EventDict, FilteringBoundLogger

log: FilteringBoundLogger = structlog.get_logger()


def send_events_to(logger: object, *, as_json: bool) -> None:
    structlog.configure(
        processors=[_render_json if as_json else _render_line],
        wrapper_class=structlog.make_filtering_bound_logger(logging.DEBUG),
        logger_factory=lambda: logger,
    )


def printable(text: object) -> str:
    """Escape the characters that could start a new line or control a terminal."""
    return "".join(c if c.isprintable() or c == "\u3000" else repr(c)[1:-1] for c in str(text))


def _render_line(_logger: object, _level: str, event: EventDict) -> str:
    name = event.pop("event")
    fields = " ".join(
        f"{key}={str(value) if isinstance(value, PurePath) else value!r}"
        for key, value in event.items()
    )
    return printable(f"{name}: {fields}" if fields else name)


def _render_json(_logger: object, _level: str, event: EventDict) -> str:
    return json.dumps(event, default=str)


class JsonLines(logging.Formatter):
    """Adds time and level to our JSON events, and wraps the core's own plain messages."""

    def format(self, record: logging.LogRecord) -> str:
        message = record.getMessage()
        event = json.loads(message) if message.startswith("{") else {"event": message}
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        return json.dumps({"time": time, "level": record.levelname.lower(), **event})
