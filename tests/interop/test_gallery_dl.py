"""What the real gallery-dl downloads from a stand-in for the site is imported."""

import json
import os
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from support.downloaders import TOKEN
from support.galleries import page
from support.peers import gallery_dl_python

pytestmark = pytest.mark.slow

PAGES = {"cover.jpg": page("a"), "01.jpg": page("b"), "00_credits.jpg": page("c")}
GALLERY = f"""var api_url = "{{root}}/api.php"
<h1 id="gn">River Notes 1.5</h1><h1 id="gj"></h1>
<div id="gdc"><div class="cs ct9">Non-H</div></div><div id="gdn">sample</div>
<td>Posted:</td><td class="gdt2">2024-05-01 12:00</td>
<td>Visible:</td><td class="gdt2">Yes</td><td>Language:</td><td class="gdt2">English </td>
<td>File Size:</td><td class="gdt2">1 MiB</td><td>Length:</td><td class="gdt2">3 pages</td>
<td id="favcount">Never </td><a href="hentai.org/tag/artist:river+studio"></a>
<a href="hentai.org/s/{TOKEN}"></a>"""
IMAGE = f"""var startkey="{TOKEN}"; var showkey="key";
<div id="i3"><a onclick="return load_image(2, '{TOKEN}')"><img id="img" src="{{}}"> nl('1')"""
# gallery-dl fixes the scheme, so the site's address is set once its extractor is ready. No other
# host can be reached.
PROGRAM = """
import sys, gallery_dl
from gallery_dl.extractor.exhentai import ExhentaiGalleryExtractor as Extractor
root = sys.argv.pop(1)
Extractor.login = lambda self: setattr(self, "root", root)
def only_loopback(event, arguments):
    assert event != "socket.getaddrinfo" or arguments[0] == "127.0.0.1", arguments
sys.addaudithook(only_loopback)
sys.exit(gallery_dl.main())
"""


class Site(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path.startswith("/g/"):
            self.answer(GALLERY.format(root=self.server.root).encode())
        elif self.path.startswith("/s/"):
            self.answer(self.image(1).encode())
        else:
            self.answer(PAGES[self.path.removeprefix("/")], "image/jpeg")

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.answer(json.dumps({"i3": self.image(request["page"]), "i6": ""}).encode())

    def image(self, number):
        return IMAGE.format(f"{self.server.root}/{[*PAGES][number - 1]}")

    def answer(self, body, kind="text/html"):
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def site():
    with ThreadingHTTPServer(("127.0.0.1", 0), Site) as server:
        server.root = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever).start()
        yield server.root
        server.shutdown()


@pytest.mark.parametrize(
    "flags",
    [
        "--write-info-json",
        "--write-metadata",
        "--write-info-json --write-metadata --write-tags",
        "--cbz --write-info-json",
        "--zip --write-metadata --write-tags",
    ],
)
def test_its_download_becomes_a_book(library, site, flags):
    command = [gallery_dl_python(), "-c", PROGRAM, site, "--config-ignore", *flags.split()]
    command += ["--sleep-request", "0", "-R", "0", "-d", library.downloads]
    environment = {"HOME": str(library.home), "PATH": os.environ["PATH"]}
    command += [f"https://e-hentai.org/g/7/{TOKEN}/"]
    done = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=60)
    assert done.returncode == 0, done.stderr

    library.configure("paths", other_formats=True)
    summary = library.sync()
    assert (summary.galleries, summary.held_back, summary.not_imported) == (1, 0, 0)
    assert library.komga_names() == {"7 River Notes 1.5.cbz"}
    comicinfo, *others = library.members(7).values()
    assert others == list(PAGES.values())
    for text in (b">River Notes 1.5<", b"<Penciller>river studio<", b"<Year>2024<"):
        assert text in comicinfo
