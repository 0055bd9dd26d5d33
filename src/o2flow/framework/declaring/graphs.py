"""The graph of a workflow's devices, for Graphviz and for Mermaid."""

import json
from collections.abc import Iterator

from o2flow.framework.planning.plan import Plan
from o2flow.framework.planning.topology import CONDITIONS_DEVICE


def to_graphviz(plan: Plan) -> str:
    def quoted(text: str) -> str:
        return json.dumps(text, ensure_ascii=False)  # DOT escapes quotes, backslashes and line breaks as JSON does

    lines = ["rankdir=LR;", "node [shape=box];"]
    lines += [f"{quoted(name)} [label={quoted(label)}];" for name, label in _nodes(plan).items()]
    for start, end, names in edges(plan):
        label, style = quoted("\n".join(names)), ", style=dashed" if start == CONDITIONS_DEVICE else ""
        lines.append(f"{quoted(start)} -> {quoted(end)} [label={label}{style}];")
    return "digraph workflow {\n" + "".join(f"  {line}\n" for line in lines) + "}\n"


def to_mermaid(plan: Plan) -> str:
    def escaped(text: str) -> str:
        return "".join(letter if letter.isalnum() or letter in " /-_." else f"#{ord(letter)};" for letter in text)

    ids = {name: f"device{index}" for index, name in enumerate(_nodes(plan))}
    lines = [f'{ids[name]}["{escaped(label)}"]' for name, label in _nodes(plan).items()]
    for start, end, names in edges(plan):
        arrow = "-.->" if start == CONDITIONS_DEVICE else "-->"
        lines.append(f'{ids[start]} {arrow}|"{"<br>".join(map(escaped, names))}"| {ids[end]}')
    return "graph LR\n" + "".join(f"  {line}\n" for line in lines)


def _nodes(plan: Plan) -> dict[str, str]:
    return {
        seat.device: seat.device + (f" ({seat.lanes} lanes)" if seat.lanes > 1 else "") for seat in plan.seats.values()
    }


def edges(plan: Plan) -> Iterator[tuple[str, str, list[str]]]:
    topology = plan.topology
    for channel in topology.channels:
        inputs = topology.device(channel.consumer).inputs
        yield channel.producer, channel.consumer, [spec.data_type for spec in inputs if spec.binding in channel.inputs]
    for client in topology.condition_clients:
        yield CONDITIONS_DEVICE, client, [spec.path for spec in topology.device(client).conditions]
