"""Reading and writing the user's overrides file. A damaged or lost file is an error."""

import json
import re
from collections.abc import Callable, Iterable
from pathlib import Path

import anyio
from anyio import to_thread
from pydantic import ValidationError

from h2hdb_ingest.errors import RefusedError
from h2hdb_ingest.policy.overrides import Override, Overrides
from h2hdb_ingest.runtime.locks import lock_folder
from h2hdb_ingest.store.files import replace_file


async def read_overrides(path: Path, *, required: bool = False) -> Overrides:
    """Read the file. It is `required` once the state file says that it has existed."""
    try:
        text = (await anyio.Path(path).read_bytes()).decode("utf-8-sig")
        return Overrides.model_validate(json.loads(text))
    except FileNotFoundError:
        if required:
            raise RefusedError(
                f"The overrides file {path} is gone",
                "Restore it from a backup, or start afresh with `h2hdb-ingest override undo "
                "--all`, which brings hidden galleries back.",
            ) from None
        return Overrides.none()
    except UnicodeDecodeError as error:
        line, cause = error.object.count(b"\n", 0, error.start) + 1, "it is not UTF-8"
    except json.JSONDecodeError as error:
        line, cause = error.lineno, error.msg
    except ValidationError as error:
        problem = error.errors()[0]
        field = problem["loc"][-1] if problem["loc"] else "it"
        line, cause = _line_of(problem["loc"], text), f"{field}: {problem['msg']}"
    raise RefusedError(
        f"Cannot use the overrides in {path}, line {line}: {cause}",
        "Correct it, or restore it from a backup.",
    )


async def change_overrides(
    path: Path, change: Callable[[Overrides], Overrides], *, required: bool
) -> Overrides:
    async with lock_folder(path.parent):
        changed = change(await read_overrides(path, required=required))
        await write_overrides(path, changed)
    return changed


async def write_overrides(path: Path, overrides: Overrides) -> None:
    """Replace the file. Hold the lock on its folder."""

    def lines(entries: Iterable[Override]) -> str:
        return "[\n" + ",\n".join(f"  {entry.model_dump_json()}" for entry in entries) + "\n]"

    # Version 1 is written for as long as possible, so that 1.1.0 can read the file.
    version = 2 if overrides.edits() or overrides.replaced else 1
    lists = f'"overrides": {lines(overrides.overrides)}'
    if overrides.replaced:
        lists += f', "replaced": {lines(overrides.replaced)}'
    text = f'{{"version": {version}, "last_id": {overrides.last_id}, {lists}}}\n'
    await to_thread.run_sync(replace_file, path, text.encode())


def _line_of(location: tuple[int | str, ...], text: str) -> int:
    """Return the line on which the invalid entry begins, however the file is formatted."""
    if len(location) < 2 or not isinstance(location[1], int):
        return 1
    earlier = len(json.loads(text)["overrides"]) if location[0] == "replaced" else 0
    strings_blanked = re.sub(r'"(?:[^"\\]|\\.)*"', '""', text)
    starts = [match.start() for match in re.finditer(r"\{", strings_blanked)]
    start = starts[min(earlier + location[1] + 1, len(starts) - 1)]
    return strings_blanked.count("\n", 0, start) + 1
