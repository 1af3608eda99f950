"""Language codes and their English names.

The table is from Unicode's CLDR 49, under the licence beside it. It affects the bytes of books, so
it is vendored and never updated.
"""

import functools
import json
import re
from importlib.resources import files

from h2hdb_ingest.errors import RefusedError
from h2hdb_ingest.model import Profile

# The site files these under `language` too.
NOT_LANGUAGES = {"translated", "rewrite", "speechless", "text cleaned"}


def language_name(text: str) -> str:
    """Return the lower-case name, as tags have it, for a name or a code such as `pt-BR`."""
    text = text.strip().lower()
    name = _names().get(re.split("[-_]", text)[0], text if language_code(text) else "")
    return name.lower()


def default_language(profile: Profile) -> str:
    """Return the name of the language that `books.default_language` gives, if any."""
    name = language_name(text := profile.default_language or "")
    if text and not name:
        raise RefusedError(
            f"books.default_language is {text!r}, which is no known language",
            'Give its English name or its code, such as "japanese" or "ja".',
        )
    return name


def language_code(name: str) -> str:
    return _codes().get(name.casefold(), "")


@functools.cache
def _names() -> dict[str, str]:
    return dict(json.loads(files("h2hdb_ingest.policy").joinpath("languages.json").read_bytes()))


@functools.cache
def _codes() -> dict[str, str]:
    # Longest first, so that the shortest code for a name overwrites the others.
    names = sorted(_names().items(), key=lambda item: (-len(item[0]), item[0]))
    return {name.casefold(): code.replace("_", "-") for code, name in names}
