"""Places a workflow's devices in columns, from its sources to its last devices."""

from collections import Counter
from dataclasses import dataclass

from o2flow.framework.planning.topology import CONDITIONS_DEVICE
from o2flow.framework.processes.overview import DeviceTimes, Link, Overview

_CHARACTER, _PADDING, _BOX_HEIGHT, _ROW_PITCH, _COLUMN_GAP = 7.6, 24, 44, 70, 90  # pixels


@dataclass(frozen=True)
class Box:
    device: DeviceTimes
    x: float
    y: float
    width: float
    height: float = _BOX_HEIGHT


@dataclass(frozen=True)
class Arrow:
    link: Link
    path: str  # as SVG has it
    is_dashed: bool


@dataclass(frozen=True)
class Graph:
    width: float
    height: float
    boxes: list[Box]
    arrows: list[Arrow]


def lay_out(overview: Overview) -> Graph:
    columns: dict[str, int] = {}
    for device in overview.devices:
        producers = [link.producer for link in overview.links if link.consumer == device.name]
        columns[device.name] = 1 + max((columns.get(name, -1) for name in producers), default=-1)
    width = _PADDING + _CHARACTER * max((len(device.name) for device in overview.devices), default=0)
    heights, rows = Counter(columns.values()), Counter[int]()
    tallest, boxes = max(heights.values(), default=0), {}
    for device in overview.devices:
        column = columns[device.name]
        row = rows[column] + (tallest - heights[column]) / 2
        boxes[device.name] = Box(device, 1 + column * (width + _COLUMN_GAP), _ROW_PITCH * (row + 0.25), width)
        rows[column] += 1
    arrows = [
        Arrow(link, _path(boxes[link.producer], boxes[link.consumer], boxes), link.producer == CONDITIONS_DEVICE)
        for link in overview.links
        if link.producer in boxes and link.consumer in boxes
    ]
    return Graph(
        len(heights) * (width + _COLUMN_GAP) - _COLUMN_GAP + 2, _ROW_PITCH * (tallest + 0.15), [*boxes.values()], arrows
    )


def _path(start: Box, end: Box, boxes: dict[str, Box]) -> str:
    """Past the columns in between, it keeps to a gap between their boxes."""
    x, y, end_y = start.x + start.width, start.y + start.height / 2, end.y + end.height / 2
    path = f"M{x:.0f},{y:.0f}"
    for left in sorted({box.x for box in boxes.values() if start.x < box.x < end.x}):
        margin = (_ROW_PITCH - _BOX_HEIGHT) / 2
        gaps = [at for box in boxes.values() if box.x == left for at in (box.y - margin, box.y + box.height + margin)]
        gap = min(gaps, key=lambda at: abs(at - (y + end_y) / 2))
        path += f"{_bend(x, y, left, gap)}h{start.width:.0f}"
        x, y = left + start.width, gap
    return path + _bend(x, y, end.x, end_y)


def _bend(x: float, y: float, end_x: float, end_y: float) -> str:
    middle = (x + end_x) / 2
    return f"C{middle:.0f},{y:.0f} {middle:.0f},{end_y:.0f} {end_x:.0f},{end_y:.0f}"
