"""`web`: serve the page and the metrics until it is stopped."""

import secrets
import socket
import sys
from argparse import Namespace

from h2hdb_ingest.cli.output import quiet_catalog, say
from h2hdb_ingest.resident.process import stopping_on_signal
from h2hdb_ingest.web.app import listen, serve

_SHORT_TOKEN = 16


async def main(arguments: Namespace) -> int:
    catalog = quiet_catalog(arguments)
    chosen = catalog.config.web.token
    token = chosen.get_secret_value() if chosen else secrets.token_urlsafe(24)
    with listen(*arguments.listen) as listener:
        async with stopping_on_signal(exit_code=0):
            address = _address(*listener.getsockname()[:2])
            if chosen is None:
                say(f"Open {address}/sign-in?token={token}", "Set web.token for one that lasts.")
            else:
                say(f"Open {address}/ and sign in with web.token.")
            if len(token) < _SHORT_TOKEN:
                say(f"Warning: a token of fewer than {_SHORT_TOKEN} characters could be guessed.")
            sys.stdout.flush()
            await serve(catalog, arguments.config.absolute(), token, listener)
    return 0


def _address(host: str, port: int) -> str:
    if host in ("0.0.0.0", "::"):
        host = socket.gethostname()
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
