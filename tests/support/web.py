"""The web command on a free port, and a browser to visit it with."""

import re
import shutil
import sys
from contextlib import contextmanager

import httpx
from lxml import html

from h2hdb_ingest.web import app
from support import unavailable, wait_until

TOKEN = "a token of the tests"


class Web:
    """A running web server. Its `client` has a session cookie."""

    def __init__(self, library, token=TOKEN, python=sys.executable, command=("web", "--listen")):
        library.configure("web", token=token)
        self.library = library
        self.process = library.start(*command, "127.0.0.1:0", python=python)
        self.link = wait_until(self._printed_link)[0]
        self.url = re.match(r"http://[^/]+", self.link)[0]
        self.client = self.stranger(follow_redirects=True)
        if token:
            self.client.post("/sign-in", data={"token": token}).raise_for_status()

    def stranger(self, **options):
        return httpx.Client(base_url=self.url, timeout=60, trust_env=False, **options)

    def page(self, address, **params):
        return parsed(self.client.get(address, params=params or None))

    def click(self, within, label):
        """Press the one button with this label, and return the page that follows."""
        [button] = within.xpath(".//button[text() = $label]", label=label)
        return parsed(
            self.client.post(button.getparent().action, data={"key": button.get("value")})
        )

    def _printed_link(self):
        assert self.process.poll() is None, self.process.log.read_text()
        return re.search(r"http://\S+", self.process.log.read_text())


def parsed(response):
    assert response.status_code == 200, response.text
    return html.fromstring(response.text, base_url=str(response.url))


def text_of(element):
    return " ".join(element.text_content().split())


@contextmanager
def chromium():
    from playwright.sync_api import expect, sync_playwright

    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        unavailable("Chromium is not installed")
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=["--disable-gpu"])
        yield browser
        browser.close()


def routes(method):
    return [key.split()[1] for key in app._ROUTES if key.startswith(method)]
