"""Language codes and their English names.

The table is from Unicode's CLDR 49, under the licence beside it. It affects the bytes of books, so
it is vendored and never updated.
"""

import functools
import json
from importlib.resources import files


def language_name(code: str) -> str:
    return _names().get(code, "")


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
