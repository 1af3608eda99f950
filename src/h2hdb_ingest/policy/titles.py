"""Read a book's series, volume and number from its title or its file name.

A title is split into its notes, which are the parts in brackets, and the remaining text. The series
is the text before the volume and the number.
"""

import functools
import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

from h2hdb_ingest.policy.formats import ARCHIVE_SUFFIXES
from h2hdb_ingest.policy.languages import language_code


class ParsedTitle(NamedTuple):
    """What a title says. Numbers are ASCII with no leading zeros, such as "2", "10.5" or "1-3"."""

    series: str = ""
    volume: str = ""
    number: str = ""
    year: int | None = None
    group: str = ""
    artist: str = ""
    language: str = ""
    # The year that tells a series from its restarts, as in "Name (2016) #12".
    start_year: str = ""


def _any_of(*patterns: str) -> str:
    # Left for `re` to compile on first use, since that is slow and most processes parse no title.
    return f"(?i:{'|'.join(patterns)})"


# Bounds the time that the patterns take. No file name is this long.
_LONGEST_TITLE = 400
_SUFFIX = _any_of(*(f"{re.escape(suffix)}$" for suffix in ARCHIVE_SUFFIXES))
_NOTE = _any_of(
    r"\[(?:[^\[\]]|\[[^\[\]]*\])*\]", r"\((?:[^()]|\([^()]*\))*\)", r"\{[^{}]*\}", r"(?<!\S)=[^=]+="
)
_LEADING_NOTES = _any_of(rf"^(?: ?(?:{_NOTE}))*")
_SUBTITLE = _any_of(r" ~.*", r"(?<=.)~.+~$", r" -\w.*-$", r"(?<=.)「.*」$")
_PUNCTUATION = str.maketrans("_【】〜\u2013—│丨", " []~--||")
_WIDE_BRACKETS = str.maketrans("【】\uff3b\uff3d\uff08\uff09\u3000", "[][]() ")

_YEAR = r"(?:19|20)\d\d(?!\d)"
_YEAR_AND_MONTH = r"(?:19|20)\d\d[-.]?[01]\d"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*+"
_DATE = _any_of(rf".(?:{_MONTH}|\d\d?\b|[ ,./-])*({_YEAR})[\d ./-]*.")
_START_YEAR = _any_of(rf"(?:^|/)([^/(\[]+) \(({_YEAR})\)(?=/|[^/(\[]*\d)")
# A shop's product code, or a date.
_PRODUCT_CODE = _any_of(r"\[(?:[rbv]j)?\d{6,8}\]")
_LANGUAGES = {
    "chinese": _any_of(r"中[国國][翻語]|中文|[汉漢]化|[简繁][体體中]|^(?:chs|cht|chi|cn|zh)$"),
    "english": _any_of(r"英[訳語]|^eng?$"),
    "french": _any_of(r"フランス翻訳|^(?:fr|vf|français)$"),
    "german": _any_of(r"ドイツ翻訳|^(?:de|ger|deutsch)$"),
    "japanese": _any_of(r"日本語|^(?:jp|jpn|jap)$"),
    "korean": _any_of(r"韓国[翻語]|한국어|^(?:kr|kor)$"),
    "portuguese": _any_of(r"ポルトガル翻訳|^(?:pt|portuguese)-br$"),
    "russian": _any_of(r"ロシア翻訳|^(?:rus?|русский)$"),
    "spanish": _any_of(r"スペイン翻訳|^(?:esp?|spa|español)$"),
}

_SEQUENCES = (
    "one two three four five six seven eight nine ten eleven twelve",
    "i ii iii iv v vi vii viii ix x xi xii xiii xiv xv xvi xvii xviii xix xx",
    "ichi ni san yon go roku nana hachi kyuu juu",
    "一 二 三 四 五 六 七 八 九",
    "壱 弐 参",
)
_NUMERALS = {word: n for words in _SEQUENCES for n, word in enumerate(words.split(), 1)}
_POWERS = {"十": 10, "百": 100, "千": 1000}
# A last part cannot know whether there is a middle one, so that goes between 1 and 2.
_PARTS = {
    **dict.fromkeys(("上", "前", "zenpen"), "1"),
    **dict.fromkeys(("中", "chuuhen"), "1.5"),
    **dict.fromkeys(("下", "後", "后", "kouhen"), "2"),
}
_LETTER_FRACTIONS = {"b": ".5", "c": ".6"}

_CJK = r"(?-i:[\u3005\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af])"  # Folding its case is slow.
_KANJI = "[零一二三四五六七八九十百千壱弐参]{1,7}"
_PART = r"(?:(?<!(?-i:[一-龥]))[上中下前後后](?=[編篇巻卷])|\b[上中下]\b|zenpen|chuuhen|kouhen)"
_START = r"(?<![a-zà-ÿ\u0430-\u044f'])"  # Unlike \b, it holds after a digit or a kanji.
# What may follow a number that is not part of a name: nothing, a subtitle, or a release's details.
_DETAIL = r"[ .](?:end|final|extra|omake|special|complete|fixed|eng|read online)|\.[a-z]"
_END = rf"(?=\W*$| [^\w\s&]|[:.,] |[~「『]| {_CJK}| ?{_PART}| of \d|(?:{_DETAIL})$)"
_DECIMAL = r"0*\d{1,4}(?:\.\d\d?)?(?!\d)"
_RANGE = rf"(?>{_DECIMAL}(?:[-~+]{_DECIMAL})?)"
# The tail is a corrected release, as in "11v2", or an extra, as in "6x1".
_DIGITS = rf"({_RANGE}(?:[abc]\b)?)(?:[vx]\d+)?(?!%|st\b|nd\b|rd\b|th\b)"
_NUMBER = rf"(?:[.:]?(?: - |[ -])?#?{_DIGITS}|(?:\. ?| )({'|'.join(_NUMERALS)}){_END})"
_BARE = rf"(?!{_YEAR}){_DIGITS}"  # A number with no label before it.

_VOLUME = _any_of(
    rf"{_START}(?:vol|vol[uú]m(?:es?|en)|tom[eo]?s?|том\w?|tập){_NUMBER}",
    rf"{_START}(?<!art )(?<!sketch )(?:book|band|bd|livre|season|saison)(?! {_YEAR}){_NUMBER}",
    rf"{_START}(?<!\d)(?:v\.?|(?-i:v )|[st](?=\d\d?(?!\d))){_DIGITS}",  # v01, S01, T01
    rf"(?:[卷册]|시즌|เล่ม(?:ที่)?) ?{_DIGITS}",
    rf"[第제] ?({_RANGE}|{_KANJI}) ?[巻卷册冊권]",
    rf"全?({_RANGE}|(?<= ){_KANJI}) ?(?:[巻卷册冊권]|том(?! \d))(?![^\W\d第])",
)
_CHAPTER = _any_of(
    rf"{_START}(?:ch|chp|chap|chapters?|chapitre|cap|cap[ií]t[uo]lo|kapitel){_NUMBER}",
    rf"{_START}(?:глав\w|гл|chương|rozdział){_NUMBER}",
    rf"{_START}(?:c\.?|(?-i:c ))(?!2c){_DIGITS}",  # "c2c" means cover to cover.
    rf"(?:ตอนที่|บทที่) ?{_DIGITS}",
    rf"[第제] ?({_RANGE}|{_KANJI}) ?[話话章回集화회장]",
    rf"({_RANGE}) ?(?:[話话화회장]|глава(?! \d))\b",
)
_PADDED = _any_of(rf"(?<!\S)(?=0\d){_DIGITS}(?!\w|-\d)")
# Where there is no chapter, the first of the following patterns to match gives the number.
_LABELLED_NUMBERS = (
    _any_of(rf"(?:{_START}issue ?)?# ?{_DIGITS}"),
    _any_of(rf"{_START}(?:[eé]pisod(?:e|io)|ep|issue|выпуск){_NUMBER}", rf"(?<=\d)e{_DIGITS}"),
)
_OTHER_NUMBERS = (
    _PADDED,
    _any_of(
        rf"{_START}(?:part|parte|partie|pt|teil|часть|act|sono|nr|n°|no(?=[.\d])){_NUMBER}",
        rf"{_START}(?:n\. ?|prog |dai ){_DIGITS}(?:-wa)?{_END}",
        rf"(?:その|其[のノ之]?) ?({_RANGE}|{_KANJI}){_END}",
        rf"第({_RANGE}|{_KANJI})[部弾夜幕号期]",
        rf"(?<!\S){_BARE}{_END}",
    ),
    _any_of(rf"(?:(?<={_CJK}|[!?~♥♡☆★])|(?<=[a-z]{{3}})[-.]?){_BARE}{_END}"),  # With no space.
    # Before a scanlator's initials, or three digits that are not round before a chapter's title.
    _any_of(rf" {_BARE} (?-i:[A-Z]{{2,4}})$", r" (?!\d0[01]|365)(\d{3}) (?-i:[A-Z])"),
    _any_of(rf"(?-i: (I[IVX]|III|VI{{0,3}}|X[IVX]{{1,4}})){_END}", rf" ({_KANJI})$"),
    _any_of(rf"({_PART})"),
)
_NUMBER_AFTER_VOLUME = _any_of(rf"[ ,.-]+(?:(?=0\d){_DIGITS}|{_BARE}{_END})")
_NUMBER_BEFORE_VOLUME = _any_of(rf"(?<= )(?=0\d\d){_DIGITS}[ ,-]+$")
_NUMBER_NOTE = _any_of(
    r"\((\d{1,3})(?: of \d+)?\)", rf"\[(?=0){_DIGITS}\]", rf".({_PART})[編篇巻卷]?."
)
# "[v2]" is a corrected release, and "(C99)" is an event.
_MISLEADING_NOTE = r"\[[vV]\d\]|\(v\d\)|.[CST]\d\w*."
# Names that mean something only inside a series' folder.
_GENERIC_NAME = _any_of(
    r"(?:extra|bonus|special|omake|side[ -]story|one-?shot|prologue|epilogue|afterword)s?",
    r"(?:chapter|volume|issue|image|img|page|cover|annual)s?|mission|lesson|round|stage|file",
    r"番外編?|おまけ|特典|0\d+",
)
# Mihon names a chapter "Translator_Chapter 12". Other names with underscores have no spaces.
_TRANSLATOR = (
    r"^[^_]+_(?=(?:Chapter|Episode|Ch\.|Vol\.|#) \d|(?:Ch|Vol)\.[\d.]+ )"
    r"|^[^_ ]+ [^_]+_(?=Ch\.[\d.]+$)"
)


@functools.lru_cache(256)  # The books of a series share the folders above them.
def parse_title(text: str) -> ParsedTitle:
    """Parse a title or a name. The series is empty if the text begins with its numbers."""
    return _parse(text, _OTHER_NUMBERS)


def parse_path(locator: str) -> ParsedTitle:
    """Parse a relative path. The folders above a name with no series supply what it lacks."""
    path = re.sub(_SUFFIX, "", locator.rstrip("/"))
    *folders, name = self_contained_path(path)
    title = _parse_inside_series(name) if folders else parse_title(name)
    for depth, folder in reversed(list(enumerate(folders))):
        # The 101 of "Room 101/Chapter 2" is in the name.
        above = _parse_inside_series(folder) if depth else _parse(folder, [_PADDED])
        volume = above.volume or above.number
        title = ParsedTitle(
            above.series,
            title.volume or ("" if "-" in volume else volume),
            title.number,
            title.year or above.year,
            above.group or title.group,
            above.artist or title.artist,
            title.language,
        )
    if title.artist and not (title.series or title.number):  # As in "[Series] v01".
        title = title._replace(series=title.artist, artist="")
    years = (
        year
        for text, year in re.findall(_START_YEAR, path)
        if _normalized(text).casefold() == title.series.casefold()
    )
    languages = filter(None, map(_folder_language, reversed(path.split("/")[:-1])))
    return title._replace(
        start_year=next(years, ""), language=title.language or next(languages, "")
    )


def _folder_language(name: str) -> str:
    """Return the language of a folder named like "French" or "Source (FR)"."""
    return name.lower() if name.lower() in _LANGUAGES else parse_title(name).language


def split_credits(title: str) -> tuple[str, str]:
    """Return the notes that start a title, such as its event and its artist, and the rest."""
    end = len(re.findall(_LEADING_NOTES, title[:_LONGEST_TITLE].translate(_WIDE_BRACKETS))[0])
    name = title[end:].strip()
    return (title[:end], name) if name else ("", title)


def self_contained_path(locator: str) -> list[str]:
    """Return the last parts of a path, from the innermost that names a series."""
    *folders, name = locator.split("/")
    parts = [name]
    while folders and not _parse_inside_series(parts[0]).series:
        parts.insert(0, folders.pop())
    return parts


def _parse_inside_series(name: str) -> ParsedTitle:
    """Parse a name that has a folder above it, which may be that of its series."""
    if name.lower() in _LANGUAGES:
        return ParsedTitle(language=name.lower())
    title = parse_title(re.sub(_TRANSLATOR, "", name))
    if title.artist or not re.fullmatch(_GENERIC_NAME, title.series):
        return title
    is_prologue = title.series.casefold() == "prologue"
    return title._replace(series="", number="0" if is_prologue else title.number)


def _normalized(text: str) -> str:
    text = text[:_LONGEST_TITLE].replace("º", "°")  # It would become a letter.
    text = unicodedata.normalize("NFKC", text)[:_LONGEST_TITLE]
    return " ".join(text.translate(_PUNCTUATION).replace("\ufeff", "").split())


def _parse(text: str, other_numbers: Sequence[str]) -> ParsedTitle:
    notes = re.findall(_NOTE, text := _normalized(text))
    names = _leading_names(text)
    # A bracket that is never closed was cut off with the end of a long name.
    text = re.split(r"[\[(]", re.sub(_NOTE, " ", text))[0].strip()
    if not text and names:  # As in "[Artist][Series][03]" or "[Series][03]".
        text = names.pop(min(1, len(names) - 1))
    original, _, translation = text.partition("|")
    series, volume, number = _split(original, other_numbers)
    if not series and volume and names[1:]:  # As in "[Shop][Series] v03".
        series = names.pop(1)
    found = [(volume, number), _split(translation, other_numbers)[1:], *map(_note_numbers, notes)]
    group, _, artist = names[0].removesuffix(")").partition("(") if names else ("", "", "")
    dates = (re.fullmatch(_DATE, note) for note in reversed(notes))
    return ParsedTitle(
        series=series,
        volume=next((volume for volume, _ in found if volume), ""),
        number=next((number for _, number in found if number), ""),
        year=next((int(date[1]) for date in dates if date), None),
        group=group.strip() if artist else "",
        artist=(artist or group).strip(),
        language=next(filter(None, map(_language, notes)), ""),
    )


def _leading_names(text: str) -> list[str]:
    """Return what is in square brackets before any other text, if it may be a name."""
    return [
        note[1:-1].strip()
        for note in re.findall(_NOTE, re.findall(_LEADING_NOTES, text)[0])
        if note[0] == "["
        and not (_language(note) or re.match(_PRODUCT_CODE, note) or any(_note_numbers(note)))
    ]


def _language(note: str) -> str:
    text = note[1:-1].strip()
    names = (name for name, pattern in _LANGUAGES.items() if re.search(pattern, text))
    return text.lower() if language_code(text) else next(names, "")


def _split(text: str, other_numbers: Sequence[str]) -> tuple[str, str, str]:
    """Return the series, volume and number of a text that has no notes."""
    if not (text := " ".join(text.split())):
        return "", "", ""
    if " " not in text and re.search(r"\D\.[A-Za-z]*\d", text):  # Dots stand for spaces.
        text = re.sub(r"(?<!\d)\.|\.(?!\d\d?\b)", " ", text)
    text = re.sub(r"(?<=\d),5\b", ".5", text)  # Any other comma may separate a list.
    text = re.sub(r"(?i)(v|ch?)(\d+-)\1(?=\d)", r"\1\2", text)  # "c1-c4" is "c1-4".
    text = re.sub(r"(\d+) (том) (?=\d+ глава)", r"\2 \1, ", text)
    text = re.sub(r"^0\d+ (?=\w\D+ 0\d)", "", text)  # A place in a reading order,
    text = re.sub(rf"^{_YEAR_AND_MONTH} (?=\w\D+ #?\d)", "", text)  # or a date that gives one.
    volume = re.search(_VOLUME, text)
    start = volume.end() if volume else 0
    number = re.search(_CHAPTER, text) or _first_match(_LABELLED_NUMBERS, text, start)
    if not number and volume:
        number = re.compile(_NUMBER_AFTER_VOLUME).match(text, start)
        number = number or re.search(_NUMBER_BEFORE_VOLUME, text[: volume.start()])
    elif not number:
        number = _first_match(other_numbers, text, start)
    end = min((match.start() for match in (volume, number) if match), default=len(text))
    series = re.sub(_SUBTITLE, "", text[:end].rstrip())
    return series.rstrip(" -,:.・").lstrip(" -"), _value(volume), _value(number)


def _note_numbers(note: str) -> tuple[str, str]:
    """Return the volume and number of a note that holds nothing else, such as "(v02)"."""
    if match := re.fullmatch(_NUMBER_NOTE, note):
        return "", _value(match)
    series, volume, number = _split(note[1:-1], [])
    return ("", "") if series or re.fullmatch(_MISLEADING_NOTE, note) else (volume, number)


def _first_match(patterns: Sequence[str], text: str, start: int) -> re.Match[str] | None:
    return next(filter(None, (re.compile(each).search(text, start) for each in patterns)), None)


def _value(match: re.Match[str] | None) -> str:
    """Return the number in the one group that matched, in the form of `ParsedTitle`."""
    if not match:
        return ""
    text = match[match.lastindex or 0].lower()
    if text in _PARTS or text in _NUMERALS:
        return _PARTS.get(text) or str(_NUMERALS[text])
    if re.fullmatch(_KANJI, text):
        return str(_kanji_value(text))
    digits = re.sub(r"\d", lambda digit: str(int(digit[0])), text)
    ends = re.findall(r"0*(\d+(?:\.\d+)?)", digits)
    return "-".join(ends) + ("" if "." in text else _LETTER_FRACTIONS.get(text[-1], ""))


def _kanji_value(text: str) -> int:
    total = digits = 0
    for character in text:
        if character in _POWERS:
            total, digits = total + (digits or 1) * _POWERS[character], 0
        else:
            digits = digits * 10 + _NUMERALS.get(character, 0)
    return total + digits
