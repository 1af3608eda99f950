"""Disk use over time, as the outlines of stacked areas in a box of 100 by 100."""

from typing import NamedTuple

from h2hdb_ingest.resident.logbook import Usage

_LAYERS = ("current", "historical", "catalog")


class Plot(NamedTuple):
    most_bytes: int
    # The points of each layer's polygon, by its name.
    areas: dict[str, str]


def plot(usage: list[Usage]) -> Plot:
    most = max(sum(getattr(day, layer) for layer in _LAYERS) for day in usage)
    span = (usage[-1].at - usage[0].at).total_seconds() or 1
    across = [100 * (day.at - usage[0].at).total_seconds() / span for day in usage]
    floor, areas = [100.0] * len(usage), {}
    for layer in _LAYERS:
        top = [
            y - 100 * getattr(day, layer) / (most or 1) for y, day in zip(floor, usage, strict=True)
        ]
        outline = [*zip(across, top, strict=True), *reversed([*zip(across, floor, strict=True)])]
        areas[layer], floor = " ".join(f"{x:.2f},{y:.2f}" for x, y in outline), top
    return Plot(most, areas)
