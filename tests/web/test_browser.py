"""The page in Chromium, against the running service."""

import json
import signal
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

from support import wait_until
from support.galleries import page as tiny_page
from support.web import TOKEN, Web, chromium

pytestmark = pytest.mark.slow

PHONE = {"width": 320, "height": 640}


def enter(control):
    """Until the next screen has loaded, its script may not have run."""
    with control.page.expect_navigation():
        control.press("Enter")


def decisions(library):
    return [entry["id"] for entry in json.loads(library.cli("override", "list", "--json").stdout)]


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
        expect(tab.get_by_role("status")).to_contain_text("It has taken effect")
        expect(tab.get_by_role("main")).not_to_contain_text("In the library")
        wait_until(lambda: "The Night Ferry [1004].cbz" not in library.komga_names())
        enter(tab.get_by_role("status").get_by_role("button", name="Undo"))
        expect(tab.get_by_role("main")).to_contain_text("In the library")
        expect(tab.get_by_role("button", name="Hide")).to_be_focused()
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
        enter(pair.get_by_role("button", name="Hide this one"))
        expect(tab.get_by_role("heading", level=1)).to_have_text("Hide the last copy?")
        assert decisions(library) == [2]
        enter(tab.get_by_role("button", name="Hide it too"))
        expect(pair.get_by_text("hidden by you")).to_have_count(2)
        tab.locator("article", has_text="Salt").get_by_text("They are different").click()
        expect(tab.get_by_role("status")).to_contain_text("No later search")


def test_on_a_phone_every_screen_fits_and_a_list_keeps_its_place(web):
    pages = {f"{number}.jpg": tiny_page(number) for number in range(80)}
    web.library.add(f"{'Unbroken' * 20} [9]", pages, title="Unbroken" * 20)
    web.library.sync()
    web.library.call("similar")
    web.library.call("override", "edit", 9, "--series", "Unbroken" * 20)
    with signed_in(web, viewport=PHONE, color_scheme="dark") as tab:
        lists = ("pages", "duplicates", "lookalikes", "problems", "decisions")
        gallery = f"/gallery?path={'Unbroken' * 20}+[9]"
        screens = (
            "/",
            "/library",
            "/edit?gid=9+1009",
            f"{gallery}&edit=1",
            f"/series?name={'Unbroken' * 20}",
            *(f"/review/{name}?done=1" for name in lists),
        )
        for address in (*screens, f"{gallery}&page=2", gallery):
            tab.goto(address)
            assert tab.evaluate("document.documentElement.scrollWidth") == PHONE["width"], address
        enter(tab.get_by_role("link", name="Next"))
        button = tab.locator("#file-70 button")
        button.scroll_into_view_if_needed()
        place = tab.evaluate("scrollY")
        enter(button)
        expect(button).to_have_text("Undo")
        expect(button).to_be_focused()
        assert (tab.evaluate("scrollY"), "page=2" in tab.url) == (place, True)
        tab.wait_for_function("() => document.querySelector('#file-70 img').naturalWidth == 16")


def test_a_message_covers_no_button_and_keeps_the_keyboards_place(web):
    with signed_in(web, viewport=PHONE) as tab:
        tab.goto("/review/duplicates")
        button, message = tab.locator("#pair-2 button"), tab.get_by_role("status")
        button.evaluate("button => button.scrollIntoView(false)")
        enter(button)
        expect(button).to_be_focused()
        for scroll in ("", "scrollTo(0, 1e6)"):
            tab.evaluate(scroll)
            box = button.bounding_box()
            assert box["y"] + box["height"] <= message.bounding_box()["y"] + 1
        enter(message.get_by_role("button", name="Undo"))
        expect(button).to_be_focused()
        expect(button).to_be_in_viewport()
        message.get_by_role("link", name="Close").focus()
        tab.keyboard.press("Escape")
        expect(message).to_have_count(0)
        expect(button).to_be_focused()
        assert "undone" not in tab.url


def test_a_double_click_or_a_second_tab_undoes_one_decision(web):
    for gid in range(1001, 1005):
        web.library.call("override", "hide", gid)
    with signed_in(web) as tab:
        tab.goto("/review/decisions")
        (other := tab.context.new_page()).goto("/review/decisions")
        other.route("**/stamp", lambda route: route.abort())

        def double_click(button):
            """The second click comes once the next screen is there."""
            with tab.expect_navigation():
                button.click()
            tab.mouse.down(click_count=2)
            tab.mouse.up(click_count=2)

        double_click(tab.locator("#decision-4 button"))
        enter(other.locator("#decision-4 button"))
        for each in (tab, other):
            expect(each.get_by_role("status")).to_contain_text("Undone: The Night Ferry")
        tab.locator("#decision-3 button").dblclick()
        expect(tab.get_by_role("status")).to_contain_text("Undone: Garden Notes")
        tab.goto("/review/pages")
        double_click(tab.get_by_role("button", name="Keep").first)
        web.library.cli("--once")
        expect(tab.get_by_role("status")).to_contain_text("It has taken effect")
        assert decisions(web.library) == [1, 2, 5]
        # It has left the list, but no other page's button has taken its place.
        expect(tab.locator("article").first.get_by_role("button", name="Undo")).to_be_visible()
        expect(tab.get_by_text("Pending")).to_be_hidden()


def test_a_screen_follows_a_decision_made_elsewhere_and_says_when_it_cannot(web):
    with signed_in(web, viewport=PHONE) as tab:
        tab.get_by_role("searchbox").fill("half a wo")
        dunes = tab.locator("li", has_text="1009")
        dunes.get_by_role("checkbox").check()
        tab.get_by_role("searchbox").focus()
        tab.evaluate("scrollTo(0, 300)")
        web.library.cli("override", "hide", 1009)
        web.library.cli("--once")
        expect(dunes).to_contain_text("hidden")
        expect(tab.get_by_role("searchbox")).to_have_value("half a wo")
        expect(tab.get_by_role("searchbox")).to_be_focused()
        expect(dunes.get_by_role("checkbox")).to_be_checked()
        assert tab.evaluate("scrollY") == 300

        tab.get_by_role("searchbox").blur()
        dunes.locator(".name").select_text()
        web.library.cli("override", "undo", 1)
        expect(dunes).to_contain_text("Pending")
        assert tab.evaluate("getSelection().toString().trim()") == "Dunes"

        tab.goto("/gallery?path=Dunes+[1009]&edit=1")
        (title := tab.locator("[name=title]")).fill("Dunes at ni")
        web.library.cli("--once")
        expect(tab.get_by_role("heading", level=1)).to_have_text("Dunes published")
        expect(title).to_have_value("Dunes at ni")
        expect(title).to_be_focused()

        notice = tab.locator("#stopped")
        web.process.send_signal(signal.SIGSTOP)
        try:
            expect(notice).to_contain_text("does not answer")
            expect(notice).to_be_in_viewport()
        finally:
            web.process.send_signal(signal.SIGCONT)
        expect(notice).to_be_hidden()


def test_signing_in_again_or_to_another_library_spoils_no_open_tab(web):
    with signed_in(web) as tab:
        tab.goto("/review/pages")
        for server in (Web(web.library), web):
            tab.context.new_page().goto(f"{server.url}/sign-in?token={TOKEN}")
        enter(tab.get_by_role("button", name="Keep").first)
        expect(tab.get_by_role("status")).to_contain_text("Kept")
        other = tab.context.pages[1]
        other.goto(other.url)
        expect(other.get_by_role("button", name="Sign out")).to_be_visible()
