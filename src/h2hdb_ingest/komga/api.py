"""Asking Komga to scan its library now, rather than at its next six-hourly scan."""

from urllib.parse import quote

import anyio

from h2hdb_ingest.config import Komga
from h2hdb_ingest.runtime.logs import log

TIMEOUT_SECONDS = 10


async def request_scan(komga: Komga) -> str | None:
    """Ask Komga to scan. Return the cause if that fails."""
    import httpx  # Imported late, because most passes do not call Komga.

    library = quote(komga.library_id, safe="")
    url = f"{str(komga.url).rstrip('/')}/api/v1/libraries/{library}/scan"
    try:
        with anyio.fail_after(TIMEOUT_SECONDS):
            # No proxy and no redirects, so that the API key is sent only to Komga.
            async with httpx.AsyncClient(timeout=None, trust_env=False) as client:
                reply = await client.post(
                    url, headers={"X-API-Key": komga.api_key.get_secret_value()}
                )
    except TimeoutError:
        cause = f"no answer within {TIMEOUT_SECONDS} s"
    except httpx.HTTPError as error:
        cause = str(error) or type(error).__name__
    else:
        if reply.is_success:
            log.info("Asked Komga to scan")
            return None
        cause = f"it answered {reply.status_code}"
    log.warning(
        "Cannot ask Komga to scan",
        host=f"{komga.url.host}:{komga.url.port}",
        cause=cause,
        remedy="Check the komga settings; the request is repeated later.",
    )
    return cause
