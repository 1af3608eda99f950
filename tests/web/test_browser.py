"""The page in Chromium, against the running service."""

from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

from support import wait_until
from support.galleries import page as tiny_page
from support.web import TOKEN, chromium

pytestmark = pytest.mark.slow

expect.set_options(timeout=60_000)


def enter(control):
    """Until the next screen has loaded, its script may not have run."""
    with control.page.expect_navigation():
        control.press("Enter")


@contextmanager
def signed_in(web, **options):
    complaints = []
    with chromium() as browser:
        tab = browser.new_context(base_url=web.url, **options).new_page()
        tab.goto("/library")
        expect(field := tab.locator("#token")).to_be_focused()
        tab.keyboard.type(TOKEN)
        enter(field)
        tab.on("pageerror", complaints.append)
        tab.on("console", lambda m: m.type == "error" and complaints.append((m.text, m.location)))
        tab.on("request", lambda asked: asked.url.startswith(web.url) or complaints.append(asked))
        yield tab
    assert complaints == []


def test_a_book_is_found_hidden_and_brought_back_by_keyboard(web):
    library = web.library
    library.start().wait_for("Pass done")
    with signed_in(web) as tab:
        assert tab.evaluate("document.cookie") == ""
        tab.keyboard.press("/")
        tab.keyboard.type("ferry")
        enter(tab.get_by_role("searchbox"))
        expect(tab).to_have_url(f"{web.url}/library?q=ferry")
        enter(tab.get_by_role("link", name="The Night Ferry"))
        enter(tab.get_by_role("button", name="Hide"))
        expect(tab.locator("#gallery button")).to_be_focused()
        expect(tab.get_by_role("status")).to_contain_text("It takes effect with the pass")
        wait_until(lambda: "The Night Ferry [1004].cbz" not in library.komga_names())
        enter(tab.get_by_role("status").get_by_role("button", name="Undo"))
        wait_until(lambda: "The Night Ferry [1004].cbz" in library.komga_names())

        tab.get_by_role("link", name="Overview").click()
        expect(tab.get_by_role("heading", level=1)).to_have_text("1 gallery held back")
        library.add("Newcomer [5]")
        tab.get_by_role("button", name="Scan now").click()
        expect(tab.get_by_role("link", name="published").first).to_have_text("13published")

        tab.goto("/review/lookalikes")
        tab.get_by_role("button", name="Search").click()
        expect(tab.get_by_role("progressbar")).to_be_visible()
        pair = tab.locator("article", has_text="Dunes (small)")
        expect(pair).to_contain_text("300 × 420")
        pair.get_by_role("button", name="Hide this one").last.click()
        wait_until(lambda: "Dunes (small) [2003].cbz" not in library.komga_names())
        tab.locator("article", has_text="Salt").get_by_text("They are different").click()
        expect(tab.get_by_role("status")).to_contain_text("No later search")


def test_on_a_phone_every_screen_fits_and_a_list_keeps_its_place(web):
    pages = {f"{number}.jpg": tiny_page(number) for number in range(80)}
    web.library.add(f"{'Unbroken' * 20} [9]", pages, title="Unbroken" * 20)
    web.library.sync()
    with signed_in(web, viewport={"width": 360, "height": 700}, color_scheme="dark") as tab:
        lists = ("pages", "duplicates", "lookalikes", "problems", "decisions")
        gallery = f"/gallery?path={'Unbroken' * 20}+[9]"
        for address in ("/", "/library", *(f"/review/{name}" for name in lists), gallery):
            tab.goto(address)
            assert tab.evaluate("document.documentElement.scrollWidth") == 360, address
        enter(tab.get_by_role("link", name="Next"))
        button = tab.locator("#file-70 button")
        button.scroll_into_view_if_needed()
        place = tab.evaluate("scrollY")
        enter(button)
        expect(button).to_have_text("Undo")
        expect(button).to_be_focused()
        assert (tab.evaluate("scrollY"), "page=2" in tab.url) == (place, True)
        tab.wait_for_function("() => document.querySelector('#file-70 img').naturalWidth == 16")
