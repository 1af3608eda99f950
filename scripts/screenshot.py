"""Makes the README's picture: PYTHONPATH=tests .venv/bin/python scripts/screenshot.py"""

import itertools
import tempfile
from pathlib import Path

from support import REPOSITORY
from support.library import Library
from support.showcase import landscape
from support.web import TOKEN, Web, chromium

PARTS = {"Garden Notes": 2, "Dunes": 4, "Salt and Pine": 3, "Paper Lanterns": 3}


def fill(library):
    gids = itertools.count(1001)
    for series, parts in PARTS.items():
        for number in range(parts, 0, -1):  # The newest gid is shown first.
            title = f"{series} {number}"
            pages = {"1.jpg": landscape(f"{series}/{number}", "")}
            library.add(f"{title} [{next(gids)}]", pages, title=title, tags="other:landscape")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        library = Library(Path(home), {"sql_type": "sqlite", "database": f"{home}/catalog.sqlite3"})
        library.core.migrate()
        library.configure("books", series="grouped")
        fill(library)
        library.sync()
        web = Web(library)
        try:
            with chromium() as browser:
                tab = browser.new_page(viewport={"width": 1100, "height": 860})
                tab.goto(f"{web.url}/sign-in?token={TOKEN}&back=/library")
                tab.wait_for_load_state("networkidle")
                tab.screenshot(path=REPOSITORY / "docs" / "library.png")
        finally:
            web.process.destroy()
