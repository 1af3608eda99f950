"""Saving the form that edits one gallery or several, and asking first where that has a cost."""

from collections.abc import Sequence
from hashlib import sha256
from typing import Any, NamedTuple

from h2hdb_ingest.errors import RefusedError
from h2hdb_ingest.index.galleries import GalleryRecord
from h2hdb_ingest.index.preview import BookChange
from h2hdb_ingest.operations.edits import books_changed_by, changes_nothing, new_edit
from h2hdb_ingest.operations.overrides import GalleryRef, add_override, current_overrides
from h2hdb_ingest.web.request import RequestContext


class Unsaved(NamedTuple):
    """A form that was not saved: it is invalid, needs confirmation, or changes nothing."""

    form: dict[str, str]
    mistake: RefusedError | None = None
    # The books that saving would change, and a digest of them, which confirming sends back.
    books: Sequence[BookChange] = ()
    question: str = ""

    @property
    def status(self) -> int:
        return 422 if self.mistake else 200


def lines(text: str) -> list[str]:
    return [line.strip() for line in text.splitlines() if line.strip()]


def ask_about(form: dict[str, str], books: Sequence[BookChange]) -> Unsaved | None:
    """Return the form with a question, unless the user has confirmed it for these very books."""
    question = sha256(repr([book.locator for book in books]).encode()).hexdigest()
    if books and form.get("confirmed") != question:
        return Unsaved(form, books=books, question=question)
    return None


async def save_edit(
    ctx: RequestContext, galleries: Sequence[GalleryRecord], **fields: Any
) -> int | Unsaved:
    """Save the edit that `new_edit` makes of these fields, and return its ID."""
    config, form = ctx.app.config, await ctx.form()
    refs = [GalleryRef(gallery.locator, gallery.gid) for gallery in galleries if gallery.gid]
    async with ctx.app.index_lock():
        try:
            edit = await new_edit(config, refs, **fields)
        except RefusedError as mistake:
            return Unsaved(form, mistake)
        if await changes_nothing(config, edit, (g.header for g in galleries if g.header)):
            # A form that is sent twice gets the same answer twice.
            earlier = reversed((await current_overrides(config)).edits())
            return next((entry.id for entry in earlier if entry.about == edit.about), Unsaved(form))
        moved = [b for b in await books_changed_by(config, edit) if b.new_folder is not None]
        return ask_about(form, moved) or (await add_override(config, edit)).id
