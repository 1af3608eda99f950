"""Running a command, and turning its errors into exit codes.

CBZ workers import this module again as their `__main__`, so the heavy imports come late.
"""

import importlib
import os
import sys
from argparse import ArgumentParser
from collections.abc import Sequence

from h2hdb_ingest.cli.arguments import check_usage, main_parser
from h2hdb_ingest.errors import causes, expected

_INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    return execute(main_parser(), argv)


def execute(parser: ArgumentParser, argv: Sequence[str] | None) -> int:
    arguments = parser.parse_args(argv)
    check_usage(parser, arguments)
    if argv is None and sys.getfilesystemencoding() != "utf-8":
        # Names are read as UTF-8 whatever the locale, and only a new interpreter can be told so.
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])
    name = arguments.command or ("dry_run" if arguments.dry_run else "ingest")
    try:
        import anyio

        from h2hdb_ingest.runtime.sqlite_files import require_recent_sqlite

        require_recent_sqlite()
        return int(anyio.run(importlib.import_module(f"h2hdb_ingest.cli.{name}").main, arguments))
    except (Exception, KeyboardInterrupt) as error:  # Unwraps task groups; a bug is raised again.
        if isinstance(causes(error)[0], KeyboardInterrupt | BrokenPipeError):
            return _INTERRUPTED
        if (known := expected(error)) is None:
            raise
        from h2hdb_ingest.cli.screen import say_error

        say_error(known, as_json=arguments.log_json)
        return known.exit_code
