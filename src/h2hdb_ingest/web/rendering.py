"""The templates that the web page and the report share. Every value is escaped."""

import re
from datetime import UTC, datetime
from importlib.resources import files

import jinja2
from jinja2.runtime import Context
from markupsafe import Markup, escape

from h2hdb_ingest import __version__
from h2hdb_ingest.policy.edits import parse_tag
from h2hdb_ingest.policy.names import UNPRINTABLE, as_text, leaf
from h2hdb_ingest.policy.search import tag_query
from h2hdb_ingest.runtime.words import byte_size, counted, duration, local_time

_UNPRINTABLE = re.compile(f"[{UNPRINTABLE}]")
_MAX_HEADLINE = 60


def _printable(value: object) -> object:
    if isinstance(value, Markup):
        return value
    return _UNPRINTABLE.sub(lambda mark: repr(mark[0])[1:-1], as_text(str(value)))


@jinja2.pass_context
def _prose(context: Context, text: str) -> Markup:
    """Show what is between backticks as code, and complete our commands so that they run."""
    if ctx := context.get("ctx"):
        text = text.replace("`h2hdb-ingest ", f"`{ctx.app.command} ")
    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", escape(_printable(text))))


def _headline(text: str) -> str:
    """Shorten a message to its first clause."""
    clause = re.split(r"[:;.] | \(", text)[0].replace("`", "")
    return clause if len(clause) <= _MAX_HEADLINE else f"{clause[: _MAX_HEADLINE - 1].rstrip()}…"


def _ago(moment: datetime) -> str:
    seconds = (datetime.now(UTC) - moment).total_seconds()
    return f"{duration(seconds)} ago" if seconds >= 10 else "just now"


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("h2hdb_ingest.web"),
    autoescape=True,
    finalize=_printable,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.globals |= {
    "version": __version__,
    "frozenset": frozenset,
    "parse_tag": parse_tag,
    "tag_query": tag_query,
    "style_sheet": lambda: Markup(
        files("h2hdb_ingest.web").joinpath("static/style.css").read_text()
    ),
}
_templates.filters |= {
    "ago": _ago,
    "bytes": byte_size,
    "counted": counted,
    "duration": duration,
    "headline": _headline,
    "leaf": leaf,
    "local": local_time,
    "number": "{:,}".format,
    "prose": _prose,
    "upper_first": lambda text: text[:1].upper() + text[1:],
}


def render(template: str, /, **context: object) -> str:
    return _templates.get_template(f"{template}.html.jinja").render(context)
