"""Makes the README's picture: PYTHONPATH=tests .venv/bin/python scripts/screenshot.py"""

import tempfile
from pathlib import Path

from support import REPOSITORY, showcase
from support.library import Library
from support.web import TOKEN, Web, chromium

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        library = Library(Path(home), {"sql_type": "sqlite", "database": f"{home}/catalog.sqlite3"})
        library.core.migrate()
        showcase.fill(library).sync()
        library.cli("similar")
        web = Web(library)
        try:
            with chromium() as browser:
                tab = browser.new_page(viewport={"width": 1100, "height": 860})
                tab.goto(f"{web.url}/sign-in?token={TOKEN}&back=/review/lookalikes")
                tab.wait_for_load_state("networkidle")
                tab.screenshot(path=REPOSITORY / "docs" / "review.png")
        finally:
            web.process.destroy()
