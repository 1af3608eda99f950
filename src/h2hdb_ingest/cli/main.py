"""Running a command, and turning its errors into exit codes.

CBZ workers import this module again as their `__main__`, so the heavy imports come late.
"""

import gc
import importlib
import os
import sys
from argparse import ArgumentParser
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

from h2hdb_ingest.cli.arguments import check_usage, main_parser
from h2hdb_ingest.errors import as_ingest_error, causes

_INTERRUPTED = 130
# A command is the function `run_<command>` in its module. Only that module is imported, so that
# no command pays for the libraries of another.
_MODULES = {
    "ingest": "ingest",
    "dry_run": "ingest",
    "bootstrap": "ingest",
    "quickstart": "quickstart",
    "status": "status",
    "explain": "status",
    "health": "health",
    "similar": "similar",
    "report": "report",
    "web": "web",
    "override": "overrides",
    "remove": "overrides",
    "backup": "backup",
    "restore": "backup",
    "verify": "maintenance",
    "prune": "maintenance",
    "compact": "maintenance",
    "abandon": "maintenance",
}


def main(argv: Sequence[str] | None = None) -> int:
    return execute(main_parser(), argv)


def execute(parser: ArgumentParser, argv: Sequence[str] | None) -> int:
    arguments = parser.parse_args(argv)
    check_usage(parser, arguments)
    if argv is None and sys.getfilesystemencoding() != "utf-8":
        # File names must be read as UTF-8 in any locale, which needs a new interpreter.
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])
    name = arguments.command or ("dry_run" if arguments.dry_run else "ingest")
    try:
        with _importing_without_gc() if argv is None else nullcontext():
            import anyio

            from h2hdb_ingest.runtime.sqlite_files import require_recent_sqlite

            module = importlib.import_module(f"h2hdb_ingest.cli.{_MODULES[name]}")
        require_recent_sqlite()
        return int(anyio.run(getattr(module, f"run_{name}"), arguments))
    except (Exception, KeyboardInterrupt) as error:  # Unwraps task groups; a bug is raised again.
        if isinstance(causes(error)[0], KeyboardInterrupt | BrokenPipeError):
            return _INTERRUPTED
        if (known := as_ingest_error(error)) is None:
            raise
        from h2hdb_ingest.cli.output import print_error

        print_error(known, as_json=arguments.log_json)
        return known.exit_code


@contextmanager
def _importing_without_gc() -> Iterator[None]:
    """Keep the garbage collector away from modules: scanning them is a fifth of a short pass."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
