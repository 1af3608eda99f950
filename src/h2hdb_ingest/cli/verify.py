"""`verify`: rehash the published books and their Komga copies, and with `--repair`, mend them."""

from argparse import Namespace

from h2hdb_ingest.cli.output import bar, quiet_catalog, say, say_json
from h2hdb_ingest.operations.verify import Damage, verify
from h2hdb_ingest.runtime.progress import Progress
from h2hdb_ingest.runtime.words import counted


async def main(arguments: Namespace) -> int:
    config, repair = quiet_catalog(arguments).config, arguments.repair
    on_damage = (lambda _: None) if arguments.json else _say_damage
    async with bar(progress := Progress()):
        result = await verify(config, progress, repair=repair, on_damage=on_damage)
    if arguments.json:
        say_json(result)
    elif config.paths.artifact_store_path is None:
        say("There are no books to verify: paths.artifact_store_path is not set.")
    else:
        repaired = f", {result.repaired:,} repaired" if repair else ""
        say(f"Checked {counted(result.checked, 'file')}: {result.damaged:,} damaged{repaired}.")
        if result.damaged and not repair:
            say("--repair restores what has an intact copy or source; the rest needs a backup.")
    return int(result.damaged > result.repaired)


def _say_damage(damage: Damage) -> None:
    if damage.repaired is None:
        say(f"{damage.fault.capitalize()}: {damage.path}")
    elif damage.repaired:
        say(f"Repaired: {damage.path}")
    else:
        say(
            f"Cannot restore: {damage.path}",
            "  No intact copy is left, and no rebuild gives the same bytes. Use a backup, or see "
            "docs/recovery.md.",
        )
