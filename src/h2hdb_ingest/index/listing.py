"""Pagination of lists that may be long."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from h2hdb_ingest.runtime.sqlite import Database, Row


class Window(NamedTuple):
    limit: int
    offset: int = 0


@dataclass(frozen=True, slots=True)
class Listing[T]:
    """One window of a list that has `total` items."""

    total: int
    items: list[T]

    @classmethod
    def of(cls, everything: Sequence[T], window: Window) -> Listing[T]:
        return cls(len(everything), list(everything[window.offset :][: window.limit]))

    @property
    def omitted(self) -> int:
        return self.total - len(self.items)


async def select[T](
    database: Database,
    record: Callable[..., T],
    query: str,
    *values: object,
    window: Window,
    order: str = "locator",
) -> Listing[T]:
    """Run a query, and call `record` with the columns of each row in the window."""
    rows: list[Row] = await database.run(
        f"""WITH found AS MATERIALIZED ({query}) SELECT *, (SELECT count(*) FROM found)
        FROM found ORDER BY {order} LIMIT {window.limit} OFFSET {window.offset}""",
        *values,
    )
    if not rows:
        return Listing(await database.value(f"SELECT count(*) FROM ({query})", *values), [])
    return Listing(rows[0][-1], [record(*row[:-1]) for row in rows])
