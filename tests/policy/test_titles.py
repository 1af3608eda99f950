"""Names of every kind that people give to comics. All of them are made up."""

import re

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from h2hdb_ingest.policy.titles import ParsedTitle, parse_path, parse_title

# Each row has a name, its series, its volume and its number.
SCANLATIONS = """
Salt Road Vol. 0001 Ch. 0002 - A Quiet Start (oak); Salt Road; 1; 2
Salt_Road_v01_c001-006[Moth-Scans]; Salt Road; 1; 1-6
Salt Road_v11_c90-98; Salt Road; 11; 90-98
[Moth]_Salt_Road_v11_ch098_[A1B2C3D4]; Salt Road; 11; 98
[Moth]_Salt_Road_vol01_chp02; Salt Road; 1; 2
[Moth]Salt_Road_-_Ch01; Salt Road; ; 1
Salt_Road_v02_ch11_[Moth]_v1.3; Salt Road; 2; 11
Salt_Road_ch11[v2]; Salt Road; ; 11
Salt Road ch. 3v2 [Moth]; Salt Road; ; 3
Salt Road Vol.2 Ch.10: The 3 Gates; Salt Road; 2; 10
Salt Road - Vol. 04 Ch. 054.5 - V4 Omake; Salt Road; 4; 54.5
Salt Road - Chapter 038.5 - Volume Announcement; Salt Road; ; 38.5
Salt Road - Ch. 001 - The Gate, Part 2; Salt Road; ; 1
Salt Road - Chapter 006 Game 005 (Part 002); Salt Road; ; 6
Salt Road c01-04 (v01) [Moth]; Salt Road; 1; 1-4
Salt Road c01-c04; Salt Road; ; 1-4
Salt Road - c001-006x1 (v01); Salt Road; 1; 1-6
Salt Road - c000 (v01) [Omake]; Salt Road; 1; 0
Salt Road chapters 101-108; Salt Road; ; 101-108
Salt Road Ch. 1~3; Salt Road; ; 1-3
Salt Road v09 Complete (Ch.071-079); Salt Road; 9; 71-79
Salt Road Chapter 12 Volume 2; Salt Road; 2; 12
Salt Road Vol12 ch76; Salt Road; 12; 76
Salt Road, Chapter 7 - Low Tide; Salt Road; ; 7
Salt Road Chapter One; Salt Road; ; 1
Salt Road v01-03 (2011); Salt Road; 1-3;
Salt Road v01-v03; Salt Road; 1-3;
Salt Road {Special Edition} v03.5; Salt Road; 3.5;
Salt Road [Volume 11]; Salt Road; 11;
Salt Road Vol 10 - 20 Years Later; Salt Road; 10;
Salt_Road_Vol.4_-_The_Gate_6_v2[Moth]; Salt Road; 4;
Salt Road Volume IV; Salt Road; 4;
Salt Road S01 014 (digital); Salt Road; 1; 14
Salt Road S02E05; Salt Road; 2; 5
Salt Road Season 2 Episode 5; Salt Road; 2; 5
Salt Road - Episode 406 (52 Pages); Salt Road; ; 406
Salt Road Ep. 4; Salt Road; ; 4
Salt Road 567: Low Tide; Salt Road; ; 567
Salt Road 567 Low Tide; Salt Road; ; 567
Salt Road 001-Gate; Salt Road; ; 1
Salt Road 1050; Salt Road; ; 1050
Salt Road 567.1; Salt Road; ; 567.1
Salt Road 011v002: Low Tide; Salt Road; ; 11
Salt Road - 02; Salt Road; ; 2
Salt Road 001-003; Salt Road; ; 1-3
Salt Road 153a; Salt Road; ; 153
Salt Road 153b; Salt Road; ; 153.5
Salt_Road_150-153b_MS; Salt Road; ; 150-153.5
Salt_Road_017_Moth; Salt Road; ; 17
Salt_Road_117_MS; Salt Road; ; 117
Salt_Road_53[MS]; Salt Road; ; 53
Salt Road 028 Vol. 2; Salt Road; 2; 28
Salt Road 404.extra; Salt Road; ; 404
Salt Road 404.a; Salt Road; ; 404
Salt Road 1-5 Complete; Salt Road; ; 1-5
Salt Road v 2 c 12; Salt Road; 2; 12
Salt Road Ch.10,5; Salt Road; ; 10.5
Salt Road Chapter: 12; Salt Road; ; 12
Salt Road 12 END; Salt Road; ; 12
Salt.Road.v01.c02; Salt Road; 1; 2
Salt.Road.012.2018; Salt Road; ; 12
Saltroad.V26; Saltroad; 26;
SaltRoad-v05c33; SaltRoad; 5; 33
SaltRoad-v01-c001[MS]; SaltRoad; 1; 1
salt-road-chapter-112; salt-road; ; 112
saltroad-123; saltroad; ; 123
Saltroad07; Saltroad; ; 7
Salt Road \N{EN DASH} Chapter 5; Salt Road; ; 5
\ufeff  SALT\tROAD   VOL. 2 ; SALT ROAD; 2;
"""
WESTERN_COMICS = """
Night Ferry 001 (2018) (Digital) (Kite-Empire); Night Ferry; ; 1
Night Ferry #1; Night Ferry; ; 1
Night Ferry #0; Night Ferry; ; 0
Night Ferry issue #25; Night Ferry; ; 25
Night Ferry Issue 7; Night Ferry; ; 7
Night Ferry No. 12; Night Ferry; ; 12
Night Ferry - 003 - The Crossing Part 2 (1987); Night Ferry; ; 3
Night Ferry 033.5 - Team-Up 14 (2006); Night Ferry; ; 33.5
Night Ferry 04 (of 6) (1999); Night Ferry; ; 4
Night Ferry 5 of 6; Night Ferry; ; 5
Night Ferry (1 of 3); Night Ferry; ; 1
Night Ferry (2014) 005; Night Ferry; ; 5
Night Ferry v2 017 - The Spy v2; Night Ferry; 2; 17
Night Ferry v1 038 (1972) (c2c); Night Ferry; 1; 38
Night Ferry 038 c2c; Night Ferry; ; 38
Night Ferry v1 #201 (September 2007); Night Ferry; 1; 201
Night Ferry - v6 - 10 - (2019); Night Ferry; 6; 10
Night Ferry Vol.2000 #57; Night Ferry; 2000; 57
Night Ferry Annual 01 (2012); Night Ferry Annual; ; 1
Night Ferry Book 2 - Rust; Night Ferry; 2;
Night Ferry Book Three; Night Ferry; 3;
Night Ferry - Episode 3 - The Witch #02; Night Ferry - Episode 3 - The Witch; ; 2
Moss & the Heron 002 (3 covers); Moss & the Heron; ; 2
01 Night Ferry 04; Night Ferry; ; 4
198705 Night Ferry 404; Night Ferry; ; 404
1987-05 Night Ferry #405; Night Ferry; ; 405
3000 BC prog 2150 (2019); 3000 BC; ; 2150
3000 BC 0366 [1984-04-28]; 3000 BC; ; 366
"""
OTHER_LANGUAGES = """
Les Moulins T03 - Le Vent; Les Moulins; 3;
Les Moulins - T22 Vol 714 pour Brest; Les Moulins; 22;
Les_Moulins_Tome_0; Les Moulins; 0;
Les Moulins Chapitre 4; Les Moulins; ; 4
Les Moulins n°4; Les Moulins; ; 4
Die Werft Band 12; Die Werft; 12;
Die Werft Bd. 2 Kapitel 9; Die Werft; 2; 9
Die Werft Teil 2; Die Werft; ; 2
El Faro Tomo 3 Capítulo 45; El Faro; 3; 45
El Faro Nº 12; El Faro; ; 12
Il Faro n. 123 - La Nebbia; Il Faro; ; 123
El Faro Volumen 3 Cap. 4; El Faro; 3; 4
Маяк Том 1 Глава 3; Маяк; 1; 3
Маяк Тома 1-4; Маяк; 1-4;
Маяк 5 глава; Маяк; ; 5
Маяк 2 том; Маяк; 2;
Маяк 1 том 5 глава; Маяк; 1; 5
Маяк. Часть 2; Маяк; ; 2
등대지기 15화; 등대지기; ; 15
등대지기 제3화; 등대지기; ; 3
등대지기 7.5권; 등대지기; 7.5;
등대지기 63권#200; 등대지기; 63; 200
등대지기 시즌2 3화; 등대지기; 2; 3
(一般コミック) [山田花] 港の猫 第03巻; 港の猫; 3;
港の猫 第三巻; 港の猫; 3;
港の猫 第二十一話; 港の猫; ; 21
港の猫第百五話; 港の猫; ; 105
港の猫 第１２話; 港の猫; ; 12
港の猫 1-3巻; 港の猫; 1-3;
港の猫 (4); 港の猫; ; 4
港の猫と300年 1巻; 港の猫と300年; 1;
港口的猫 第25话 归来; 港口的猫; ; 25
港口的猫 第1册; 港口的猫; 1;
【某汉化组】港口的猫卷2第25话; 港口的猫; 2; 25
[某汉化组][港口的猫][第05卷]; 港口的猫; 5;
[Shop][港口的猫]卷05; 港口的猫; 5;
[山田花][港口的猫][03]; 港口的猫; ; 3
Hill Farm เล่ม 2 ตอนที่ ๑๑; Hill Farm; 2; 11
Hill Farm Tập 2 Chương 11; Hill Farm; 2; 11
"""
DOUJINSHI = """
(C99) [Wave (Nami)] Summer Light (Original) [English]; Summer Light; ;
[Wave] Summer Light 2 [English] {Moth} =Tide=; Summer Light; ; 2
[Wave] Summer Light (C99); Summer Light; ;
[Wave] Summer Light ~Night~; Summer Light; ;
[Wave] Summer Light 2 ~Night~; Summer Light; ; 2
[Wave] Summer Light ~Night~ 3; Summer Light; ; 3
[Wave] Summer Light -Night-; Summer Light; ;
[Wave] Summer Light 2 -Night-; Summer Light; ; 2
[Wave] Summer Light 2 + Omake; Summer Light; ; 2
[Wave] Summer Light 1+2; Summer Light; ; 1-2
[Wave] Summer Light Part 2 (COMIC Tide 2019-05); Summer Light; ; 2
[Wave] Summer Light Part I; Summer Light; ; 1
[Wave] Summer Light II; Summer Light; ; 2
[Wave] Summer Light Ⅳ; Summer Light; ; 4
[Wave] Summer Light 2 [Engl; Summer Light; ; 2
[Wave] Natsu no Hi | Summer Light Ch. 1-3; Natsu no Hi; ; 1-3
[Wave] Natsu no Hi 2 | Summer Light 2; Natsu no Hi; ; 2
[Wave] Natsu no Hi Sono Ni; Natsu no Hi; ; 2
[Wave] Natsu no Hi Zenpen; Natsu no Hi; ; 1
[Wave] Natsu no Hi (Kouhen); Natsu no Hi; ; 2
[海工房] 夏の灯2 (オリジナル); 夏の灯; ; 2
[海工房] 夏の灯②; 夏の灯; ; 2
[海工房] 夏の日々2; 夏の日々; ; 2
[Wave] Natsu no Hi Dai 2-wa; Natsu no Hi; ; 2
[海工房] 夏の灯3 夜の港; 夏の灯; ; 3
[海工房] 夏の灯〜夜〜; 夏の灯; ;
[海工房] 夏の灯 その2; 夏の灯; ; 2
[海工房] 夏の灯 其の弐; 夏の灯; ; 2
[海工房] 夏の灯 上; 夏の灯; ; 1
[海工房] 夏の灯 中巻; 夏の灯; ; 1.5
[海工房] 夏の灯（下）; 夏の灯; ; 2
[海工房] 夏の灯 前編; 夏の灯; ; 1
[海工房] 夏の灯【後編】; 夏の灯; ; 2
[海工房] 夏の灯 第3話 後編; 夏の灯; ; 3
"""
NUMBERS_IN_NAMES = """
9 Lanterns v01; 9 Lanterns; 1;
20th Street v22; 20th Street; 22;
Orchard 100 v03 c021; Orchard 100; 3; 21
Orchard 100 - The Harvest v01; Orchard 100 - The Harvest; 1;
Orchard 100 - Tome 2; Orchard 100; 2;
Orchard 100 - The Harvest 005; Orchard 100 - The Harvest; ; 5
Ferry No. 8 036 (2021); Ferry No. 8; ; 36
Ferry #8 Ch. 001; Ferry #8; ; 1
Iron Gull 2099 #12; Iron Gull 2099; ; 12
Mr. Moss 136; Mr. Moss; ; 136
K_Line_v01; K Line; 1;
Vitamin C 2; Vitamin C; ; 2
Vol.03 Ch.0023.5 - Extra; ; 3; 23.5
Chapter 63 - 520 Coins; ; ; 63
Volume 12 - The Gate; ; 12;
004 - The Gate; ; ; 4
17; ; ; 17
第3話; ; ; 3
"""
WITHOUT_NUMBERS = """
1999
Orchard Studies 2024
Art Book 2019
Comic Tide 2019-05
Tide 2019年5月号
The 100 Lanterns
My 30 Days at Sea
1,000 Bridges
Apples 100%
Moss 1/2
Tea at 5:30
The Book I Read
The Heron and I
Part of the Tide
Unit U12
Volcano Chapel
D.Moss-man
放課後編
100話の物語
ゆる~い港
"""


def rows(*tables):
    lines = (line for table in tables for line in table.strip().split("\n"))
    return [[cell.strip() for cell in line.split(";")] for line in lines]


@pytest.mark.parametrize(
    "table",
    [SCANLATIONS, WESTERN_COMICS, OTHER_LANGUAGES, DOUJINSHI, NUMBERS_IN_NAMES],
    ids=["scanlations", "western", "languages", "doujinshi", "numbers in names"],
)
def test_a_name_gives_its_series_volume_and_number(table):
    expected = {name: tuple(parts) for name, *parts in rows(table)}
    assert {name: parse_title(name)[:3] for name in expected} == expected
    assert {name: parse_path(f"{name}.CBZ")[:3] for name in expected} == expected


def test_a_name_without_a_number_is_kept_whole():
    names = WITHOUT_NUMBERS.strip().split("\n")
    assert [parse_title(name) for name in names] == [ParsedTitle(name) for name in names]


@pytest.mark.parametrize(
    ("name", "details"),
    [
        ("(Fair 3) [Wave (Nami)] Tide (Original)", {"group": "Wave", "artist": "Nami"}),
        ("[Wave (Nami, Umi)] Tide", {"group": "Wave", "artist": "Nami, Umi"}),
        ("[Nami] Tide [Digital] [French]", {"artist": "Nami", "language": "french"}),
        ("[某汉化组] (C99) [波] Tide", {"artist": "波", "language": "chinese"}),
        ("[230415][RJ01234567][波] Tide", {"artist": "波"}),
        ("[English] Tide", {"language": "english"}),
        ("Tide [中国翻訳]", {"language": "chinese"}),
        ("Tide [英訳]", {"language": "english"}),
        ("Tide (RUS)", {"language": "russian"}),
        ("Tide [Portuguese-BR]", {"language": "portuguese"}),
        ("Tide [Moth] (English Rose)", {}),
        ("Tide (2016) (2017)", {"year": 2017}),
        ("Tide (December, 2004)", {"year": 2004}),
        ("Tide (09-10 1943)", {"year": 1943}),
        ("Tide [1984-04-28]", {"year": 1984}),
        ("Tide (Iron Gull 2099) (1920x1080) [123456]", {}),
    ],
)
def test_brackets_give_the_people_the_language_and_the_year(name, details):
    assert parse_title(name) == ParsedTitle("Tide", **details)


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("Manga/Salt Road/Chapter 2/", ("Salt Road", "", "2")),
        ("Salt Road/002 - The Gate.cbr", ("Salt Road", "", "2")),
        ("Salt Road/Vol. 1/Ch. 2", ("Salt Road", "1", "2")),
        ("Salt Road/Vol. 1.tar.gz", ("Salt Road", "1", "")),
        ("Salt Road/01/003.zip", ("Salt Road", "1", "3")),
        ("Salt Road v02 (2019)/7.pdf", ("Salt Road", "2", "7", 2019)),
        ("Salt Road v01-09/7.pdf", ("Salt Road", "", "7")),
        ("Orchard 100/Chapter 2", ("Orchard 100", "", "2")),
        ("86/Chapter 2", ("86", "", "2")),
        ("Unsorted 3/Salt Road 10.5", ("Salt Road", "", "10.5")),
        ("[Wave (Nami)] Tide [Thai]/[Moth] 02", ("Tide", "", "2", None, "Wave", "Nami", "thai")),
        ("[Salt Road] v01.cbz", ("Salt Road", "1")),
        ("Salt Road/Moth Scans_Chapter 12_a1b2c3.cbz", ("Salt Road", "", "12")),
        ("Salt Road/Moth_Vol.1 Ch.12 - The Gate", ("Salt Road", "1", "12")),
        ("Salt Road/Moth Scans_Ch.12.cbz", ("Salt Road", "", "12")),
        ("Salt Road/Unknown_# 12.cbz", ("Salt Road", "", "12")),
        ("Salt Road/French/Chapter 5", ("Salt Road", "", "5", None, "", "", "french")),
        ("Source (FR)/Salt Road/Chapter 5", ("Salt Road", "", "5", None, "", "", "french")),
        ("Manga/Saltroad_Ch.12", ("Saltroad", "", "12")),
        ("Manga/Salt Road_Vol.2", ("Salt Road", "2")),
        ("Manga/Saltroad_Chapter_12", ("Saltroad", "", "12")),
        ("Salt Road/0002 Chapter 2", ("Salt Road", "", "2")),
        ("Salt Road/Chapters/Mission 2", ("Salt Road", "", "2")),
        ("Salt Road/Prologue.cbz", ("Salt Road", "", "0")),
        ("Salt Road/Extras", ("Salt Road",)),
        ("Salt Road v03/images", ("Salt Road", "3")),
        ("Unsorted/[Nami] Omake", ("Omake", "", "", None, "", "Nami")),
        ("002.cbz", ("", "", "2")),
    ],
)
def test_a_bare_number_takes_the_rest_from_the_folders_above(path, expected):
    assert parse_path(path) == ParsedTitle(*expected)


PIECES = [*"[](){}【】~|/-_.#+= 01９٣²½十第巻話上ivcbİ\u017f\n\0\udc80", "vol", "ch", "part ", "ix"]


@pytest.mark.slow
@given(st.text() | st.lists(st.sampled_from(PIECES), max_size=30).map("".join))
@example("part İİ")
@example(f"({'jan' * 100}!)")
def test_any_text_gives_well_formed_numbers(text):
    for title in parse_title(text), parse_path(text):
        for value in title.volume, title.number:
            assert re.fullmatch(r"((0|[1-9][0-9]*)(\.[0-9]+)?-?){0,2}", value)


def test_a_huge_title_is_parsed_by_its_beginning():
    for piece in PIECES:
        assert parse_title(f"Salt Road v02 [Moth] {piece * 65_000}")[:2] == ("Salt Road", "2")
