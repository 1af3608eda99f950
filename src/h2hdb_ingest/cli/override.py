"""`override`: have the last word on a page or a gallery."""

import json
from argparse import Namespace

from h2hdb_ingest.cli.output import say
from h2hdb_ingest.config import load_config
from h2hdb_ingest.operations import overrides
from h2hdb_ingest.runtime.words import counted

_WHEN = "The service acts on it within seconds; otherwise run with --once."


async def main(arguments: Namespace) -> int:
    config, verb = load_config(arguments.config), arguments.verb
    if verb == "list":
        _say_list(await overrides.list_overrides(config), arguments.json)
        return 0
    if verb == "undo":
        say(
            f"Undid {counted(len(await overrides.undo(config, arguments.id)), 'override')}. {_WHEN}"
        )
        return 0
    if verb == "distinct":
        made = await overrides.call_distinct(config, *arguments.gallery)
    elif verb in ("prefer", "hide"):
        made = await overrides.override_gallery(config, verb, arguments.gallery)
    else:
        made = await overrides.override_page(config, verb, arguments.page)
    say(f"Override {made.id}: {made.verb} {made.about}", *[_WHEN] * (verb != "distinct"))
    return 0


def _say_list(listed: list[overrides.Listed], as_json: bool) -> None:
    if as_json:
        print(json.dumps([entry.model_dump(mode="json") for entry in listed], indent=2))
        return
    for entry in listed:
        stale = "" if entry.matches else " (no longer matches anything)"
        say(f"{entry.id:>4}  {entry.verb:<9}  {entry.about}{stale}")
    if not listed:
        say("There are no overrides.")
