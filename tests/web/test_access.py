"""Authentication, forged requests and escaping."""

import io
import re
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest
from PIL import Image
from starlette.requests import Request

from h2hdb_ingest.web import access
from support.galleries import encoded
from support.web import TOKEN, Web, parsed, routes, text_of

MARKUP = "<img src=x onerror=alert(1)> \"'&amp; {{ 7 }} #?%41\u202e"


def test_every_route_needs_the_token_and_every_change_a_post_with_its_key(web):
    stranger = web.stranger()
    picture = web.page("/library").xpath("//a/img/@src")[0]
    for path in [*routes("GET"), *routes("POST"), picture, "/nowhere", "/static", "/library/"]:
        for method in ("GET", "POST"):
            answer = stranger.request(method, path)
            assert (path, answer.status_code) == (path, 401)
            assert "Harbour" not in answer.text
            assert "default-src 'none'" in answer.headers["content-security-policy"]
    assert stranger.get("/sign-in").status_code == 200
    assert stranger.get("/static/style.css").status_code == 200

    hide = "/decide/gallery?verb=hide&path=Dunes+[1009]&gid=1009"
    other = web.stranger(follow_redirects=True)
    [other_key, *_] = parsed(other.post("/sign-in", data={"token": TOKEN})).xpath("//button/@value")
    assert web.client.get(hide).status_code == 405
    for path in (hide, *routes("POST")):
        for form in ({}, {"key": other_key}):
            assert web.client.post(path, data=form).status_code == 403
    assert web.client.post(hide, data={"key": "x" * 300_000}).status_code == 413
    assert stranger.post("/sign-in", content=iter([b"x" * 150_000] * 2)).status_code == 413
    assert not web.library.config.overrides_path.exists()

    assert stranger.post(hide, headers={"Authorization": f"Bearer {TOKEN}"}).status_code == 303
    assert [entry["verb"] for entry in web.library.answer("override", "list")] == ["hide"]


def test_a_random_token_is_printed_and_swapped_for_a_cookie(library):
    web = Web(library, token="")
    token, browser = web.link.partition("=")[2], web.stranger()
    answer = browser.get(web.link)
    cookie = answer.headers["set-cookie"]
    assert (answer.status_code, answer.headers["location"]) == (303, "/")
    assert ("HttpOnly" in cookie, "SameSite=lax" in cookie) == (True, True)
    assert (token in cookie, "Secure" in cookie, len(token)) == (False, False, 32)
    behind_proxy = web.stranger().get(web.link, headers={"X-Forwarded-Proto": "https"})
    assert "Secure" in behind_proxy.headers["set-cookie"]

    [key] = parsed(browser.get("/")).xpath("//button/@value")
    stolen = web.stranger(cookies=dict(browser.cookies))
    browser.post("/sign-out", data={"key": key})
    assert stolen.get("/").status_code == 401
    assert web.process.stop() == 0
    assert web.process.log.read_text().count(token) == 1


@pytest.mark.slow
def test_signing_in_leads_back_to_this_site_alone(library):
    web = Web(library)
    assert TOKEN not in web.process.log.read_text()
    for back, led_to in {
        "/library?q=a": "/library?q=a",
        **dict.fromkeys(["//example.org", "/\\example.org", "https://example.org", "/\t/x"], "/"),
    }.items():
        answer = web.stranger().post("/sign-in", params={"back": back}, data={"token": TOKEN})
        assert answer.headers["location"] == led_to

    def guess(number):
        return web.stranger().get("/metrics", headers={"Authorization": f"Bearer {number}"})

    with ThreadPoolExecutor(2) as threads:
        assert {answer.status_code for answer in threads.map(guess, range(2))} == {401}
    wrong = web.stranger().post("/sign-in", data={"token": "é"})
    assert (wrong.status_code, "set-cookie" in wrong.headers) == (401, False)
    taken = library.cli("web", "--listen", web.url.removeprefix("http://"))
    assert (taken.returncode, "Cannot listen" in taken.stderr) == (2, True)


async def test_wrong_guesses_hold_up_their_own_address_alone(monkeypatch):
    monkeypatch.setattr(access, "_PENALTY_SECONDS", float("inf"))
    door, answered = access.Access(TOKEN), []

    async def guess(host, token):
        answered.append(
            (host, await door.check_token(Request({"type": "http", "client": (host, 1)}), token))
        )

    async with anyio.create_task_group() as tasks:
        for token in ["wrong", *[TOKEN] * 8]:
            tasks.start_soon(guess, "one", token)
        await anyio.wait_all_tasks_blocked()
        await guess("another", TOKEN)
        with pytest.raises(access.HTTPException, match="429"):
            await guess("one", TOKEN)
        tasks.cancel_scope.cancel()
    assert answered == [("another", True)]


@pytest.mark.slow
def test_names_stay_text_and_still_address_their_gallery(library):
    secret = encoded(Image.new("RGB", (600, 900), "red"), comment="where it was taken")
    for gid in (1, 2, 3):
        pages = {f"{MARKUP}.jpg": secret, "own\udcff.jpg": encoded(Image.new("L", (9, gid)))}
        library.add(f"{MARKUP}\n [{gid}] ", pages, title=MARKUP, tags=f"artist:{gid}{MARKUP}")
    (library.add(f"{MARKUP} [4]") / "galleryinfo.txt").write_text(MARKUP)
    library.sync()
    web = Web(library)
    shelf = web.page("/library", q=MARKUP)
    galleries = [web.page(link) for link in shelf.xpath("//a[@class='cover']/@href")]
    hidden = web.click(galleries[-1], "Hide")
    others = [web.page(f"/review/{name}") for name in ("pages", "problems", "decisions")]
    assert len(galleries) == 4
    for page in (shelf, *galleries, hidden, *others):
        assert MARKUP[:-1] + "\\u202e" in text_of(page)
        assert not page.xpath("//*[@onerror or @style] | //style | //script[not(@src)]")
        assert all(re.match("[/#][^/]*", to) for to in page.xpath("//@src | //@href | //@action"))
    assert library.answer("override", "list")[0]["about"] == f"{MARKUP}\n [1] "
    [by_tag] = galleries[-1].xpath("//ul[@class='tags']//@href")
    assert len(web.page(by_tag).xpath("//a[@class='cover']")) == 1

    [source] = others[0].xpath("//figure//@src")
    shown = web.client.get(source).content
    assert (Image.open(io.BytesIO(shown)).size, b"where" in shown) == ((280, 420), False)
    assert web.client.get(source[:-8] + "0" * 8).url.path == "/static/no-preview.svg"
    for address, status in {
        "/pictures/1/..%2F..%2Fingest.json": 404,
        "/pictures/1/ingest.json": 400,
        "/static/..%2Ftemplates/layout.html.jinja": 404,
        "/gallery?path=../ingest.json": 404,
        "/library?page=0": 400,
        f"/library?page={10**30}": 400,
    }.items():
        assert (address, web.client.get(address).status_code) == (address, status)
