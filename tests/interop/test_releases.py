"""Compatibility with each release: its libraries, commands, settings and Python API."""

import json
import re
import signal
import subprocess
import sys

import pytest
from PIL import Image

from support import let_files_age, on_both_databases
from support.checker import sha256, signatures
from support.galleries import encoded, galleryinfo, page
from support.peers import RELEASES, assert_within, books, released_python

pytestmark = pytest.mark.slow

SEALED = ["h2hdb:H2HDB.seal_catalog_build", "after", 1, "SIGKILL"]
COMMITTED = ["h2hdb:H2HDB.publish_catalog_build_with_projection", "after", 1, "SIGKILL"]

# Prints each public name with the parameters, methods and fields that a caller may use.
SURFACE = """
import importlib, inspect, json

def parameters(thing):
    try:
        return [f"{p.kind} {p.name}" if p.default is p.empty else f"{p.kind} {p.name}={p.default!r}"
                for p in inspect.signature(thing).parameters.values()]
    except (TypeError, ValueError):
        return []

surface = {}
for part in ("", ".bootstrap", ".errors", ".scan"):
    module = importlib.import_module("h2hdb_ingest" + part)
    for name in module.__all__:
        surface[f"{part}.{name}"] = parameters(thing := getattr(module, name))
        # A program may unpack a tuple, so that must not grow.
        surface[f"{part}.{name} length"] = [len(getattr(thing, "_fields", ()))]
        for member in dir(thing) if inspect.isclass(thing) else ():
            if not member.startswith("_"):
                surface[f"{part}.{name}.{member}"] = parameters(getattr(thing, member))
print(json.dumps(surface))
"""
SETTINGS = """
import sys, pathlib
from h2hdb_ingest.config import load_config
print(load_config(pathlib.Path(sys.argv[1])).model_dump_json())
"""


@pytest.fixture(params=RELEASES)
def released(request):
    return released_python(request.param)


def output(python, *arguments):
    return subprocess.check_output([python, *arguments], text=True, cwd="/")


def populate(library, released):
    """Make books, history, spam, a duplicate, a warning and a held-back gallery."""
    library.configure("paths", cbz_grouping="date-yyyy")
    for gid in (1, 2, 3):
        library.add(f"Book [{gid}]", [gid, "advert"], tags=f"artist:{gid}")
    library.add("A duplicate [4]", [3], title="")
    library.add("Bad page [5]", {"1.jpg": b"no image"})
    broken = library.add("Broken [6]")
    assert library.cli("--once", python=released).returncode == 0
    library.check()
    (library.downloads / "Book [1]" / "3.jpg").write_bytes(page("later"))
    (broken / "galleryinfo.txt").write_text("")
    let_files_age()
    assert library.cli("--once", python=released).returncode == 3
    library.check()


@on_both_databases
def test_its_library_opens_with_nothing_redone_and_it_can_take_it_back(library, released):
    populate(library, released)
    old_status = json.loads(library.cli("status", "--json", python=released).stdout)
    assert_within(old_status, json.loads(library.cli("status", "--json").stdout))
    assert old_status["store"]["historical"]["books"] == old_status["warnings"]["total"] == 1

    def everything():
        build = library.core.get_active_catalog_build().build_id
        return books(library), signatures(library.komga), library.publications(), build

    before = everything()
    summary = library.sync()
    assert (summary.files_hashed, summary.books_built, summary.held_back) == (0, 0, 1)
    assert everything() == before
    del old_status["last_pass"]
    assert_within(old_status, json.loads(library.cli("status", "--json").stdout))
    assert library.cli("verify").returncode == 0

    assert library.cli("--once", python=released).returncode == 3
    assert everything() == before


@pytest.mark.parametrize("fault", [SEALED, COMMITTED], ids=["sealed", "committed"])
def test_its_unfinished_work_is_finished(library, released, fault):
    populate(library, released)
    library.add("New [7]")
    let_files_age()
    assert library.start("--once", fault=fault, python=released).wait(60) == -signal.SIGKILL
    build = library.core.get_working_catalog_build() or library.core.get_active_catalog_build()
    stored = books(library)
    summary = library.sync()
    assert (summary.files_hashed, summary.books_built, summary.komga_changes) == (0, 0, 1)
    assert library.core.get_active_catalog_build().build_id == build.build_id
    assert books(library) == stored


def test_its_configuration_gives_the_same_new_books(new_library, released):
    ramp = Image.linear_gradient("L").resize((900, 1300))
    scene = Image.merge(
        "RGB", [ramp, ramp.rotate(90), Image.effect_mandelbrot(ramp.size, (-2, -1, 1, 1), 50)]
    )
    clear = scene.copy()
    clear.putalpha(ramp)
    pages = {
        **{f"large.{kind}": encoded(scene, kind) for kind in ("jpeg", "png", "webp", "bmp", "gif")},
        "small.jpg": encoded(scene.reduce(4)),
        "small.png": encoded(scene.reduce(4), "PNG"),
        "huge.jpg": encoded(scene.resize((4700, 4800))),
        "grey.jpg": encoded(ramp),
        "cmyk.jpg": encoded(scene.convert("CMYK")),
        "clear.png": encoded(clear, "PNG"),
        "cut.jpg": encoded(scene)[:-9],
        "film.gif": encoded(ramp, "GIF", save_all=True, append_images=[ramp.rotate(90)]),
        "empty.jpg": b"",
        "no suffix": page("bare"),
        "notes.txt": b"text",
    }
    results = []
    for python in (released, sys.executable):
        library = new_library()
        library.add("Formats [1]", pages, title="見本 <&>", tags="language:japanese, group:g, bare")
        library.add("No pages [2]", 0)
        assert library.cli("--once", python=python).returncode == 0
        results.append({name: sha256(library.komga / name) for name in library.komga_names()})
    assert results[0] == results[1] and len(results[0]) == 2


def test_its_commands_say_and_return_the_same(library, released):
    populate(library, released)

    def both(*command):
        old, new = library.cli(*command, python=released), library.call(*command)
        return [old.returncode, new.returncode], old.stdout == new.stdout

    def exit_codes(*command):
        return both(*command)[0]

    assert both("explain", "[") == both("verify") == both("abandon") == ([0, 0], True)
    assert both("report", "--output", library.home / "report.html") == ([0, 0], True)
    assert both("health") == both("explain", "nothing") == ([1, 1], True)
    assert exit_codes("--once", "--dry-run", "--allow-removals") == [3, 3]
    (library.downloads / "Broken [6]" / "galleryinfo.txt").write_text(galleryinfo())
    assert exit_codes("--once") == [0, 0]
    assert library.core.claim_download_turn(lease_seconds=300)
    assert exit_codes("--once") == [4, 4]
    library.configure("paths", unknown=1)
    assert exit_codes("--once") == [2, 2]


def test_its_flags_are_all_there(released):
    def flags(python, *command):
        text = output(python, "-m", *command, "--help")
        return set(re.findall(r"(?<=[ \[])--[a-z-]+", text.partition("\n\n")[0]))

    def subcommands(*command):
        text = output(released, "-m", "h2hdb_ingest", *command, "--help")
        return re.findall(r"(?m)^ {2,4}([a-z][a-z-]+)  ", text)

    commands = [[name] for name in subcommands()]
    assert ["status"] in commands
    if ["override"] in commands:
        commands += [["override", verb] for verb in subcommands("override")]
    for command in (["h2hdb_ingest"], ["h2hdb_ingest.bootstrap"]):
        assert {"--config"} < flags(released, *command) <= flags(sys.executable, *command)
    for words in commands:
        command = ["h2hdb_ingest", *words]
        assert flags(released, *command) <= flags(sys.executable, *command), words


def test_its_settings_keep_their_names_and_defaults(library, released):
    library.configure("paths", cbz_workers=3, hash_workers=3)
    library.configure("komga", url="http://komga.invalid", library_id="A", api_key="key")
    old = json.loads(output(released, "-c", SETTINGS, library.config_file))
    assert_within(old, json.loads(library.config.model_dump_json()))


def test_its_public_names_take_the_same_arguments(released):
    old, new = (json.loads(output(python, "-c", SURFACE)) for python in (released, sys.executable))
    assert len(old) > 17
    for name, parameters in old.items():
        kept, added = new[name][: len(parameters)], new[name][len(parameters) :]
        assert (name, kept) == (name, parameters)
        assert all("=" in parameter for parameter in added), name
