import pytest

from h2hdb_ingest.runtime.words import byte_size, counted, duration

DAY = 86_400


@pytest.mark.parametrize(
    ("count", "noun", "text"),
    [
        (0, "book", "0 books"),
        (1, "gallery", "1 gallery"),
        (2, "gallery", "2 galleries"),
        (2, "copy", "2 copies"),
        (3, "day", "3 days"),
        (1200, "matching page", "1,200 matching pages"),
    ],
)
def test_counted_gives_the_right_plural(count, noun, text):
    assert counted(count, noun) == text


@pytest.mark.parametrize(
    ("seconds", "text"),
    [
        (0, "0 seconds"),
        (1.2, "1 second"),
        (119.6, "120 seconds"),
        (120, "2 minutes"),
        (5400, "90 minutes"),
        (7200, "2 hours"),
        (1.5 * DAY, "36 hours"),
        (2.6 * DAY, "3 days"),
        (400 * DAY, "400 days"),
    ],
)
def test_a_duration_uses_the_largest_unit_that_fits_twice(seconds, text):
    assert duration(seconds) == text


@pytest.mark.parametrize(("count", "text"), [(12, "12 B"), (1500, "1.5 KB"), (2.5e9, "2.5 GB")])
def test_sizes_use_decimal_units(count, text):
    assert byte_size(count) == text
