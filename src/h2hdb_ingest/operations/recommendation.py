"""Whether one of two look-alikes can replace the other, and which is better to keep."""

from collections.abc import Sequence
from dataclasses import replace

from h2hdb_ingest.index.books import BookSpec
from h2hdb_ingest.lookalikes.books import Book, Match
from h2hdb_ingest.model import Profile
from h2hdb_ingest.policy.edits import Edits
from h2hdb_ingest.policy.languages import NOT_LANGUAGES, default_language, language_name
from h2hdb_ingest.policy.names import resample_of

# Resolutions closer than this are equal, since a trim leaves them only roughly known.
_SIZE_TOLERANCE = 0.01


def is_translation(specs: Sequence[BookSpec], profile: Profile, edits: Edits) -> bool:
    """Return whether two books are known to be in different languages."""
    # Grouping by series makes a language in a title count.
    stated = replace(profile, series="grouped", default_language=None)
    tags = [{*map(str.casefold, spec.metadata(stated, edits).languages)} - {""} for spec in specs]
    languages = []
    for spec, own, others in zip(specs, tags, reversed(tags), strict=True):
        default = default_language(profile)
        if not spec.header.is_local and ("translated" in others or not default):
            default = "japanese"  # The site leaves Japanese originals untagged.
        named = {language_name(tag) or tag for tag in own - NOT_LANGUAGES}
        languages.append(named or own & {"translated"} or {default} - {""})
    return all(languages) and languages[0] != languages[1]


def ranks(match: Match, both: Sequence[tuple[BookSpec, Book]]) -> list[tuple[int, ...]]:
    """Return a sort key for each book. The greater is better to keep."""
    widths = [side.source_side for side in match.sides]
    # Margins add no detail, and an unknown size must not count as smaller.
    larger = widths[0] * match.zoom / widths[1] - 1 if all(widths) else 0
    is_larger = larger > _SIZE_TOLERANCE, larger < -_SIZE_TOLERANCE
    headers = [spec.header for spec, _ in both]
    is_dated = not any(header.is_local for header in headers)
    original = min(headers, key=lambda header: (header.uploaded, header.gid))
    keys: list[tuple[int, ...]] = []
    for (spec, book), side, has_detail in zip(both, match.sides, is_larger, strict=True):
        is_original = not is_dated or spec.header is original
        # A page of the story has at least two of these three signs, and credits have fewer.
        has_more = side.extra and side.extra_is_art + side.extra_is_inside + is_original >= 2
        keys.append(
            (
                side.extra if match.relation == "contained" else has_more,
                2 * (book.fingerprint.coloured_pages - side.extra) > match.matching,
                has_detail,
                not resample_of(spec.locator),
                -book.fingerprint.page_count,
                is_original and match.zoom != 1,
                spec.bytes,
                spec.header.gid,
            )
        )
    return keys
