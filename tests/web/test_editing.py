"""A gallery's screen, and editing one gallery or several."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

from support.galleries import page
from support.web import TOKEN, Web, chromium, text_of

pytestmark = pytest.mark.slow

BEARER = {"Authorization": f"Bearer {TOKEN}"}


def is_violation(message):
    # Chromium's own viewer for a lone picture uses inline styles.
    return "Security Policy" in message.text and "/pictures/" not in message.location["url"]


@contextmanager
def phone(web, **options):
    with chromium() as browser:
        size = {"width": 320, "height": 700}
        tab = browser.new_context(base_url=web.url, viewport=size, **options).new_page()
        complaints = []
        tab.on("pageerror", complaints.append)
        tab.on("console", lambda m: is_violation(m) and complaints.append(m.text))
        tab.goto(f"/sign-in?token={TOKEN}")
        yield tab
    assert complaints == []


def press(tab, label):
    with tab.expect_navigation():
        tab.get_by_role("button", name=label, exact=True).first.click()
    assert tab.evaluate("document.documentElement.scrollWidth") == 320


def aside(function, *arguments):
    """Playwright's event loop has this thread."""
    with ThreadPoolExecutor() as pool:
        return pool.submit(function, *arguments).result()


def explained(library, name):
    return json.loads(library.cli("explain", name, "--json").stdout)["galleries"][0]


def decisions(library):
    path = library.config.overrides_path
    return [e["id"] for e in json.loads(path.read_text())["overrides"]] if path.exists() else []


def submit(web, screen, **changes):
    """Send the edit form of a screen, as a browser would."""
    [form] = screen.xpath("//form[@class='fields']")
    return web.client.post(form.action, data=dict(form.form_values()) | changes)


def test_a_gallery_is_edited_and_a_field_goes_back_to_its_source(library):
    library.add("Tide [1]", title="Tide", tags="other:old, language:english")
    library.sync()
    with phone(Web(library)) as tab:
        tab.goto("/gallery?path=Tide+[1]")
        tab.get_by_role("link", name="Edit", exact=True).click()
        press(tab, "Save")
        assert decisions(library) == []

        tab.get_by_role("link", name="Edit", exact=True).click()
        typed = {"Title": 'Ebb & "<b>"', "Series": "Sea", "Number": "2", "Language": "elvish"}
        for label, text in typed.items():
            tab.get_by_label(label).fill(text)
        tab.get_by_label("Tags").fill("language:english\nother:new")
        press(tab, "Save")
        expect(tab.get_by_role("alert")).to_contain_text("'elvish' is no known language")
        assert {label: tab.get_by_label(label).input_value() for label in typed} == typed
        tab.get_by_label("Language").fill("fr")
        press(tab, "Save")
        expect(tab.get_by_role("heading", level=1)).to_contain_text('Ebb & "<b>"')
        expect(tab.locator("#gallery")).to_contain_text("Pending")
        expect(tab.get_by_role("link", name="Sea")).to_have_attribute("href", "/series?name=Sea")
        book = explained(library, 1)
        assert (book["tags"], book["series"]["number"]) == (["language:french", "other:new"], "2")
        aside(library.sync)
        expect(tab.locator("#gallery")).not_to_contain_text("Pending")

        tab.get_by_role("link", name="Edit", exact=True).click()
        tab.get_by_label("Use the source's title: Tide").check()
        tab.get_by_label("Use the source's series: none").check()
        press(tab, "Save")
        book = explained(library, 1)
        assert (book["title"], book["series"], len(book["tags"])) == ("Tide", None, 2)
        press(tab, "Undo")
        assert explained(library, 1)["series"]["name"] == "Sea"


def test_a_pass_leaves_a_form_that_is_being_filled_in_alone(library):
    library.add("Tide [1]", title="Tide")
    library.sync()
    library.call("override", "edit", "1", "--add-tag", "other:a")
    with phone(Web(library)) as tab:
        tab.goto("/gallery?path=Tide+[1]&edit=1&done=1")
        tab.get_by_label("Title").fill("Ebb")
        library.cli("override", "edit", "1", "--add-tag", "other:b")
        aside(library.sync)
        tab.evaluate("update()")
        press(tab, "Save")
    book = explained(library, 1)
    assert (book["title"], book["tags"][-2:]) == ("Ebb", ["other:a", "other:b"])


def test_a_field_that_only_has_the_focus_reverts_no_other_edit(library):
    library.add("Tide [1]", title="Tide")
    library.sync()
    with phone(Web(library)) as tab:
        tab.goto("/gallery?path=Tide+[1]&edit=1")
        tab.get_by_label("Title").focus()
        library.cli("override", "edit", "1", "--title", "Ebb")
        expect(tab.get_by_role("heading", level=1)).to_contain_text("Ebb")
        tab.locator("#series").fill("Sea")
        press(tab, "Save")
    book = explained(library, 1)
    assert (book["title"], book["series"]["name"]) == ("Ebb", "Sea")


def test_an_old_or_repeated_form_does_no_harm(library):
    library.add("Tide [1]", title="Ti\tde\x07", tags="other:a, other:b")
    library.sync()
    web = Web(library)
    old = web.page("/gallery", path="Tide [1]", edit=1)
    assert (submit(web, old).status_code, decisions(library)) == (200, [])
    answers = [submit(web, old, title="Ebb", tags="other:a\r\nother:c") for _ in range(2)]
    answers += [submit(web, old, series="Sea", tags="other:b") for _ in range(2)]
    assert [answer.url.params["done"] for answer in answers] == ["1", "1", "2", "2"]
    book = explained(library, 1)
    assert (book["title"], book["tags"], decisions(library)) == ("Ebb", ["other:c"], [1, 2])

    for bad in ({"title": " "}, {"tags": "a, b"}, {"number": "1" * 1001}):
        assert submit(web, old, **bad).status_code == 422
    assert submit(web, old, title="Other", gid="2").status_code == 404
    assert decisions(library) == [1, 2]


def test_back_is_always_a_path_on_this_site(library):
    library.add("Tide [1]")
    library.sync()
    web = Web(library)
    for back in ("//example.org", "/\\example.org", "https://example.org", "javascript:1", "/\t/a"):
        links = web.page("/edit", gid=1, back=back).xpath("//*[@id='selection']/a/@href")
        assert links == ["/library"]


def test_any_page_is_reached_and_the_dropped_ones_are_listed_alone(library):
    files = {f"{number:03}.jpg": page(number) for number in range(1, 121)}
    folder = library.add("Long [1]", {"000.txt": b"a note", **files})
    library.sync()
    for name in ("007.jpg", "110.jpg"):
        library.call("override", "drop-page", folder / name)
    library.sync()
    with phone(Web(library)) as tab:
        tab.goto("/gallery?path=Long+[1]")
        expect(tab.locator(".pages")).not_to_contain_text("000.txt")
        expect(tab.locator("#other-1")).to_contain_text("000.txt")
        tab.get_by_label("Go to page").fill("96")
        press(tab, "Go")
        expect(tab.locator("#file-96")).to_be_in_viewport()
        expect(tab.locator("#file-96")).to_contain_text("096.jpg")
        tab.get_by_role("link", name="2 dropped").click()
        expect(tab.locator(".page-number")).to_have_text(["Page 7", "Page 110"])
        tab.get_by_label("Go to page").fill("97")
        press(tab, "Go")
        expect(tab.locator("#file-97")).to_be_in_viewport()


def test_a_kept_page_holds_its_place_among_the_dropped_ones(web):
    def listed():
        return web.page("/gallery", path="Garden Notes [1003]", dropped=1).xpath("//li[@id]")

    before = [item.get("id") for item in listed()]
    web.click(listed()[0], "Keep")
    web.library.sync()
    assert [item.get("id") for item in listed()] == before


def test_local_and_superseded_books_are_shown_as_such(library):
    library.configure("paths", local_books=True)
    library.configure("deduplication", prefer_complete=True)
    library.add("Draft [1]", "ab")
    library.add("Final [2]", "abc")
    (library.add("Atlas/Chapter 2") / "galleryinfo.txt").unlink()
    library.sync()
    web = Web(library)
    local, gid = (
        web.page("/gallery", path="Atlas/Chapter 2"),
        explained(library, "Atlas/Chapter 2")["gid"],
    )
    assert "In the library as a local book." in text_of(local)
    assert len(web.page("/series", name="Atlas").xpath("//a[@class='cover']")) == 1
    assert "Gid" not in text_of(local)
    assert local.xpath("//dd/a/@href") == ["/series?name=Atlas"]
    assert submit(
        web, web.page("/gallery", path="Atlas/Chapter 2", edit=1), title="Maps"
    ).is_success
    assert explained(library, gid)["title"] == "Maps"

    draft = web.page("/gallery", path="Draft [1]")
    assert "it is a superseded version of Final [2]." in text_of(draft)
    assert "with its winner" not in text_of(draft)
    assert draft.xpath("//a[contains(., 'supersedes')]/@href") == ["/gallery?path=Final+%5B2%5D"]


def test_no_picture_opens_after_signing_out(library):
    library.add("Tide [1]", 1)
    library.sync()
    web = Web(library)
    [small] = web.page("/gallery", path="Tide [1]").xpath("//main//img/@src")
    known = {"If-None-Match": web.client.get(small).headers["ETag"]}
    assert web.client.get(small, headers=known).status_code == 304
    assert web.stranger().get(small, headers=known).status_code == 401
    with phone(web) as tab:
        for address in (small, f"{small}?size=large", "/library"):
            assert tab.goto(address).status == 200
        press(tab, "Sign out")
        for _ in range(2):
            tab.go_back()
            expect(tab.locator("#token")).to_be_visible()
        assert tab.goto(small).status == 401


def test_several_galleries_are_numbered_tagged_and_hidden_without_scripts(library):
    library.configure("paths", cbz_folders="{series}")
    for gid, title in enumerate(["Tide v. 10", "Tide v. 2", "Ebb"], start=1):
        library.add(f"{title} [{gid}]", title=title.replace("2", "2 (A/B)"), tags="other:old")
    library.sync()
    with phone(web := Web(library), java_script_enabled=False) as tab:
        tab.goto("/edit?gid=1&gid=2&gid=3&gid=2&gid=99&back=/library%3Fq%3Dt")
        expect(tab.locator("main")).to_contain_text("leaves out 1 gallery")
        tab.get_by_role("link", name="Sort by title").click()
        tab.get_by_label("Name").fill("Sea & <Sky>")
        tab.get_by_label("Number them").check()
        press(tab, "Put into this series")
        expect(tab.get_by_role("alert")).to_contain_text("Ebb [3] moves to Sea &")
        assert decisions(library) == []
        press(tab, "Save anyway")
        aside(library.sync)
        series = [explained(library, gid)["series"] for gid in (3, 2, 1)]
        assert [(s["name"], s["number"]) for s in series] == [("Sea & <Sky>", n) for n in "123"]
        press(tab, "Undo")
        assert decisions(library) == []

        tab.get_by_label("Add, one").fill('other:"new"\nartist:')
        tab.get_by_label("Remove").select_option("other:old")
        press(tab, "Change the tags")
        expect(tab.get_by_role("alert")).to_contain_text("The tag 'artist:' is blank")
        expect(tab.get_by_label("Add, one")).to_have_value('other:"new"\nartist:\n')
        tab.get_by_label("Add, one").fill('other:"new"')
        press(tab, "Change the tags")
        assert explained(library, 2)["tags"] == ['other:"new"']

        press(tab, "Hide…")
        expect(tab.get_by_role("alert")).to_contain_text("Removes Tide v. 10 [1]")
        press(tab, "Hide them")
        aside(library.sync)
        assert library.komga_names() == set()
        expect(tab.get_by_role("status")).to_contain_text("Ebb [3]")
        assert decisions(library) == [2, 3, 3, 3]
        assert "You hid 3 galleries together" in text_of(web.page("/gallery", path="Ebb [3]"))
        row = web.page("/review/decisions").get_element_by_id("decision-3")
        assert len(row.xpath(".//p/a")) == 3
        again = web.client.post(tab.url, data={"action": "hide"}, headers=BEARER)
        assert (again.url.params["done"], len(decisions(library))) == ("3", 4)
        press(tab, "Undo")
        aside(library.sync)
        assert (decisions(library), len(library.komga_names())) == ([2], 3)
        expect(tab.get_by_role("link", name="Back")).to_have_attribute("href", "/library?q=t")
