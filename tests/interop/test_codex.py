"""A real Codex server, cut off from the network, reads what we publish."""

import fcntl
import io
import os
import socket
import struct
import zipfile

import httpx
import pytest
from PIL import Image

from support import is_listening, wait_until
from support.galleries import page
from support.peers import codex_command
from support.processes import Process

pytestmark = pytest.mark.slow

PORT = 9810
SIOCSIFFLAGS, IFF_UP = 0x8914, 1


@pytest.fixture
def loopback_only():
    """Move this thread, and the programs that it starts, to a network of their own."""
    with open("/proc/thread-self/ns/net") as original:
        try:
            os.unshare(os.CLONE_NEWNET)
        except PermissionError:
            pytest.skip("needs the right to make a network namespace")
        try:
            with socket.socket() as any_socket:
                fcntl.ioctl(any_socket, SIOCSIFFLAGS, struct.pack("16sh22x", b"lo", IFF_UP))
            yield
        finally:
            os.setns(original, os.CLONE_NEWNET)


@pytest.fixture
def codex(request, library):
    command = codex_command()  # Installing it needs the network.
    request.getfixturevalue("loopback_only")
    (home := library.home / "codex").mkdir()
    settings = [f"CODEX_CONFIG_DIR={home}", "GRANIAN_HOST=127.0.0.1"]
    library.processes.append(Process(["env", *settings, command], library.home / "codex.log"))
    wait_until(lambda: is_listening(PORT), seconds=300)
    with Codex(base_url=f"http://127.0.0.1:{PORT}/api/v4/", trust_env=False, timeout=60) as client:
        client.call("GET", "auth/csrf")
        client.call("POST", "auth/login", dict.fromkeys(["username", "login", "password"], "admin"))
        yield client


class Codex(httpx.Client):
    def call(self, method, path, body=None):
        headers = {"X-CSRFToken": self.cookies.get("csrftoken", "")}
        response = self.request(method, path, json=body, headers=headers)
        return response.raise_for_status().json().get("data")

    def books(self):
        """Every book by its title."""
        return {book["name"]: book for book in self.call("GET", "browse/series")["books"]}

    def details(self, book):
        return self.call("GET", f"browse/comics/{book['pk']}/metadata")

    def series(self):
        """The numbers of each series, in the order in which the reader turns to them."""
        places = {}
        for book in self.books().values():
            arc = self.call("GET", f"reader/comics/{book['pk']}")["arc"]
            numbers = places.setdefault(book["seriesName"], [None] * arc["count"])
            numbers[arc["index"] - 1] = book["issueNumber"]
        return places

    def cover(self, book):
        wait_until(lambda: self.get(f"comics/{book['pk']}/cover").status_code == 200)
        return self.get(f"comics/{book['pk']}/cover").content


def colour(image):
    return Image.open(io.BytesIO(image)).convert("RGB").getpixel((4, 4))


def pages(title):
    return {f"{number}.jpg": page(f"{title} {number}") for number in (1, 2, 10)}


def test_series_come_out_right_and_a_bookmark_survives_a_new_part_and_a_retag(library, codex):
    def add_gallery(gid, title, tags):
        library.add(f"{title} [{gid}]", pages(title), title=title, tags=tags)

    def add_archive(title, comicinfo=None):
        with zipfile.ZipFile(library.downloads / f"{title}.cbz", "w") as archive:
            for name, content in pages(title).items():
                archive.writestr(name, content)
            if comicinfo:
                archive.writestr("ComicInfo.xml", f"<ComicInfo>{comicinfo}</ComicInfo>")

    def publish():
        done = library.cli("--once")
        assert done.returncode == 0, done.stderr

    library.configure("paths", local_books=True, cbz_folders="{series}")
    library.configure(
        "books", series="grouped", default_language="japanese", right_to_left=["japanese"]
    )
    add_gallery(1, "[Nami] Summer Light 10", "artist:nami")
    add_gallery(2, "[Nami] Summer Light 2 ~Night~", "artist:nami")
    add_gallery(3, "[Nami] Summer Light 2 [English]", "artist:nami, language:english")
    add_archive("Salt Road c010 [English]")
    add_archive("Salt Road c009.5 [English]")
    add_archive(
        "scan",
        "<Title>scan</Title><Series>Night Ferry</Series><Number>4</Number>"
        "<LanguageISO>en</LanguageISO><Manga>YesAndRightToLeft</Manga>",
    )
    publish()
    attributes = {"path": str(library.komga)}
    codex.call("POST", "admin/libraries", {"data": {"type": "libraries", "attributes": attributes}})
    wait_until(lambda: len(codex.books()) == 6)

    books = codex.books()
    assert codex.series() == {
        "Summer Light (Nami)": [2, 10],
        "Summer Light (Nami) [English]": [2],
        "Salt Road [English]": [9.5, 10],
        "Night Ferry": [4],
    }
    assert {(book["seriesName"], book["readingDirection"]) for book in books.values()} == {
        ("Summer Light (Nami)", "rtl"),
        ("Summer Light (Nami) [English]", "ltr"),
        ("Salt Road [English]", "ltr"),
        ("Night Ferry", "rtl"),
    }
    for title, book in books.items():
        assert colour(codex.cover(book)) == pytest.approx(colour(pages(title)["1.jpg"]), abs=8)

    title = "[Nami] Summer Light 2 ~Night~"
    codex.call("PATCH", f"comics/{books[title]['pk']}/bookmark", {"page": 1})
    add_gallery(4, "[Nami] Summer Light 3", "artist:nami")
    add_gallery(2, title, "artist:nami, other:seaside")
    publish()
    codex.call("POST", "admin/tasks/run", {"task": "poll", "libraryId": 1})
    wait_until(lambda: len(codex.books()) == 7)
    wait_until(lambda: "seaside" in str(codex.details(codex.books()[title])["tags"]))

    assert codex.series()["Summer Light (Nami)"] == [2, 3, 10]
    bookmarks = {name: book["page"] for name, book in codex.books().items() if book["page"]}
    assert bookmarks == {title: 1}
