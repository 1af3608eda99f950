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


def language_name(code: str) -> str:
    """Return the name in lower case, as tags have it. Any region, as in `pt-BR`, is ignored."""
    return _names().get(re.split("[-_]", code.strip().lower())[0], "").lower()


def default_language(profile: Profile) -> str:
    """Return the name of the language that `books.default_language` gives by name or code."""
    text = (profile.default_language or "").strip()
    name = text.lower() if language_code(text) else language_name(text)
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
