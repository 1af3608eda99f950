"""Which decisions wait for a pass, and which galleries they are about."""

import anyio

from h2hdb_ingest.index.index import Index
from h2hdb_ingest.operations.pending import pending
from support.galleries import page


def test_a_decision_and_its_undoing_are_pending_until_a_pass(library):
    names = ["One [1]", "Copy [2]", "Three [3]", "Four [4]", "Five [5]", "Six [6]"]
    for name in names[:2]:
        library.add(name, {"1.jpg": page(1)})
    three = library.add(names[2], {"1.jpg": page(2), "2.jpg": page(3)})
    library.add(names[3])
    library.add(names[4], tags="other:old")
    library.add(names[5])
    library.sync()

    async def read():
        async with Index.read_transaction(library.config) as index:
            found, records = await pending(library.config, index), index.galleries.records(*names)
            return bool(found), found.ids, [r.gid for r in await records if found.affects(r)]

    library.call("override", "hide", 1)
    library.call("override", "drop-page", three / "2.jpg")
    library.call("override", "edit", 4, "--title", "New")
    library.call("override", "rename-tag", "other:old", "other:new")
    library.call("override", "distinct", 5, 6)
    assert anyio.run(read) == (True, {1, 2, 3, 4}, [1, 2, 3, 4, 5])
    library.sync()
    assert anyio.run(read) == (False, set(), [])
    library.call("override", "undo", "--all")
    assert anyio.run(read) == (True, set(), [1, 2, 3, 4, 5])
    library.sync()
    assert anyio.run(read) == (False, set(), [])
