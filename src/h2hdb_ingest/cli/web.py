"""`web`: serve the page and the metrics until it is stopped."""

import secrets
import socket
import sys
from argparse import Namespace

from h2hdb_ingest.cli.output import print_lines, quiet_catalog
from h2hdb_ingest.resident.process import stopping_on_signal
from h2hdb_ingest.web.app import listen, serve

_SAFE_LENGTH = 16


async def run_web(arguments: Namespace) -> int:
    catalog = quiet_catalog(arguments)
    configured = catalog.config.web.token
    token = configured.get_secret_value() if configured else secrets.token_urlsafe(24)
    with listen(*arguments.listen) as listener:
        async with stopping_on_signal(exit_code=0):
            address = _url(*listener.getsockname()[:2])
            if configured is None:
                print_lines(
                    f"Open {address}/sign-in?token={token}", "Set web.token for one that lasts."
                )
            else:
                print_lines(f"Open {address}/ and sign in with web.token.")
            if len(token) < _SAFE_LENGTH:
                print_lines(
                    f"Warning: a token of fewer than {_SAFE_LENGTH} characters could be guessed."
                )
            sys.stdout.flush()
            await serve(catalog, arguments.config.absolute(), token, listener)
    return 0


def _url(host: str, port: int) -> str:
    if host in ("0.0.0.0", "::"):
        host = socket.gethostname()
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
