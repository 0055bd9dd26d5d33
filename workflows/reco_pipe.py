"""The pipe that `o2flow reco` stands for. A further stage of the reconstruction is a row of PRODUCTS."""

import shlex
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from o2flow.devices.ctf.specs import MASK_NOISE
from o2flow.devices.o2_vocabulary import O2Vocabulary
from o2flow.errors import UserError, did_you_mean
from o2flow.framework.declaring.command import WorkflowCommand
from o2flow.framework.declaring.merging import extended
from o2flow.framework.declaring.options import given_values
from o2flow.framework.declaring.specs import DeviceSpec
from o2flow.framework.declaring.workflow import Stage, Workflow
from o2flow.ops.reco.contents import Kind
from o2flow.workflows import ctf_reader, its_cluster_reader, its_qc, its_reco, tpc_reco, vertexing

ALL, NONE = "all", "none"
CTF_READER, CLUSTER_READER = "o2flow-ctf-reader-workflow", "o2flow-its-cluster-reader-workflow"
COMMANDS: dict[str, WorkflowCommand] = {
    CTF_READER: ctf_reader.main,
    CLUSTER_READER: its_cluster_reader.main,
    "o2flow-its-reco-workflow": its_reco.main,
    "o2flow-primary-vertexing-workflow": vertexing.primary,
    "o2flow-secondary-vertexing-workflow": vertexing.secondary,
    "o2flow-aod-producer-workflow": vertexing.aod,
    "o2flow-tpc-reco-workflow": tpc_reco.main,
    "o2flow-its-qc-workflow": its_qc.main,
}
_NAMES_PER_WORD = 30  # Linux limits a word of a command line to 128 KiB, and a name to 4 KiB.

Options = Mapping[str, Any]  # by name: True for a flag, and a list for an option that is repeated


class Product(NamedTuple):
    """What one command of the pipe makes."""

    word: str  # of --write
    needs: tuple[str, ...]  # detectors, and products of earlier rows
    command: str
    options: Options
    no_writer: str | None = "disable-root-output"  # None if a file is all that it makes
    file_needs: tuple[str, ...] = ()  # the products of later rows that its file holds too
    takes: tuple[str, ...] = ()  # those of these products that the input allows, and at least one


COMPRESSED = "compressed clusters"  # Like a detector, they are something that an input has.
_TPC_RECO, _PIPED = "o2flow-tpc-reco-workflow", {"disable-root-input": True}
PRODUCTS = {
    "its-tracks": Product(
        "its-tracks", ("ITS",), "o2flow-its-reco-workflow", {"tracking-mode": "async"}, file_needs=("collisions",)
    ),
    "tpc-tracks": Product("tpc-tracks", ("TPC",), _TPC_RECO, {"output-type": "tracks"}),
    "tpc-clusters": Product("tpc-clusters", ("TPC", COMPRESSED), _TPC_RECO, {"output-type": "clusters"}),
    "collisions": Product("vertices", ("its-tracks",), "o2flow-primary-vertexing-workflow", _PIPED),
    "v0s": Product("vertices", ("collisions",), "o2flow-secondary-vertexing-workflow", _PIPED),
    "aod": Product("aod", ("v0s",), "o2flow-aod-producer-workflow", _PIPED),
    "qc": Product("qc", (), "o2flow-its-qc-workflow", {}, None, takes=("v0s", "tpc-tracks")),
}
WORDS = list(dict.fromkeys(product.word for product in PRODUCTS.values()))
_DEFAULTS = (["aod", "qc"], ["tpc-tracks", "qc"])  # The first that the input allows.
_TRACKS = ("its-tracks", "tpc-tracks")
_NOT_SUPPORTED = ("matches",)


class FileInput(NamedTuple):
    detector: str
    reader: str | None  # None if the detector's first stage has the reader
    file_option: str
    stage_options: Options  # what connects that stage


FILE_INPUTS = {
    Kind.ITS_CLUSTERS: FileInput("ITS", CLUSTER_READER, "its-cluster-infile", {"clusters-from-upstream": True}),
    Kind.ITS_DIGITS: FileInput("ITS", None, "its-digit-infile", {}),
    Kind.TPC_COMPRESSED: FileInput("TPC", None, "infile", {"input-type": "compressed-clusters"}),
    Kind.TPC_CLUSTERS: FileInput("TPC", None, "infile", {"input-type": "clusters"}),
}


@dataclass
class Line:
    """One command of the pipe."""

    command: str
    options: dict[str, Any] = field(default_factory=dict)
    arguments: Sequence[str] = ()

    @property
    def words(self) -> list[str]:
        words = []
        for name, values in self.options.items():
            for value in values if isinstance(values, list | tuple) else [values]:
                if str(value).startswith("-"):
                    words.append(f"--{name}={value}")
                else:
                    words += [f"--{name}"] if value is True else [f"--{name}", str(value)]
        return [*words, *["--"] * any(each.startswith("-") for each in self.arguments), *self.arguments]

    def declare(self) -> tuple[Stage, Sequence[DeviceSpec]]:
        """As the command does it when a shell gives it these words."""
        command = COMMANDS[self.command]
        context = command.make_context(self.command, self.words)
        return command.stage_of(context, given_values(context))


def parse_products(texts: Iterable[str]) -> set[str]:
    words = set(",".join(texts).lower().replace(",", " ").split())
    known = [*WORDS, ALL, NONE]
    if refused := [word for word in _NOT_SUPPORTED if word in words]:
        raise UserError(f"--write {','.join(refused)} is not supported: o2flow writes {', '.join(WORDS)}")
    for word in sorted(words - {*known}) or [""] * (not words):
        raise UserError(f"--write takes a comma list of {', '.join(known)}, not '{word}'.{did_you_mean(word, known)}")
    if NONE in words and len(words) > 1:
        raise UserError(f"--write {NONE} goes with no other word")
    return words


def choose_products(words: Collection[str], given: Collection[str], why_not: str) -> dict[str, bool]:
    """What to make, in the pipe's order, and whether to write it. `given` and `why_not` tell what the input has."""
    possible = list(given)
    for name, product in PRODUCTS.items():
        has_one = not product.takes or not set(product.takes).isdisjoint(possible)
        possible += [name] * (has_one and set(product.needs).issubset(possible))
    possible = possible[len(given) :]
    asked = [name for name, product in PRODUCTS.items() if product.word in words]
    for name in (name for name in asked if name not in possible and not PRODUCTS[name].takes):
        lacking = next(need for need in _needed_input(name) if need not in given)
        raise UserError(f"--write {PRODUCTS[name].word} needs the {lacking}, but {why_not}")
    if not possible:
        raise UserError(f"there is nothing to reconstruct: {why_not}")
    if NONE in words:
        return {name: False for name in _TRACKS if name in possible}
    written = possible if ALL in words else asked or next(each for each in _DEFAULTS if each[0] in possible)
    made = {*written, *(need for name in written for need in PRODUCTS[name].file_needs)}
    for name in reversed(possible):
        made.update((*PRODUCTS[name].needs, *PRODUCTS[name].takes) if name in made else ())
    return {name: name in written for name in possible if name in made}


def detectors_of(products: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(need for name in products for need in _needed_input(name) if need != COMPRESSED))


def _needed_input(product: str) -> list[str]:
    return [each for need in PRODUCTS[product].needs for each in (_needed_input(need) if need in PRODUCTS else [need])]


def make_lines(
    products: Mapping[str, bool], items: Mapping[Kind, Sequence[str]], clusters_anew: bool, names_files: bool
) -> list[Line]:
    """Without `names_files`, the readers are left for the farm to feed."""
    detectors, lines = detectors_of(products), []
    connecting: dict[str, Options] = {}
    if Kind.CTF in items:
        files = {"ctf-input": _comma_lists(items[Kind.CTF])} if names_files else {}
        digits = {"its-digits": True} if clusters_anew else {}
        lines.append(Line(CTF_READER, {**files, "onlyDet": ",".join(detectors), **digits}))
        connecting["ITS"] = {"digits-from-upstream" if clusters_anew else "clusters-from-upstream": True}
        connecting["TPC"] = {"input-type": "compressed-clusters-ctf"}
    for kind, source in FILE_INPUTS.items():
        if kind in items and source.detector in detectors:
            file = {source.file_option: items[kind][0]} if names_files else {}
            lines += [Line(source.reader, dict(file))] if source.reader else []
            connecting[source.detector] = {**source.stage_options, **({} if source.reader else file)}
    for name, is_written in products.items():
        product = PRODUCTS[name]
        options = {option: value for need in product.needs for option, value in connecting.get(need, {}).items()}
        if name == "tpc-clusters" and "tpc-tracks" in products:  # whose tracker decodes them
            if not is_written:
                continue
            options = {"input-type": "pass-through"}
        no_writer = {product.no_writer: True} if product.no_writer and not is_written else {}
        lines.append(Line(product.command, options | dict(product.options) | no_writer))
    return lines


def _comma_lists(names: Sequence[str]) -> list[str]:
    return [",".join(names[first : first + _NAMES_PER_WORD]) for first in range(0, len(names), _NAMES_PER_WORD)]


def hand_out(options: Options, lines: Sequence[Line]) -> list[str]:
    """Each option goes to all lines that have a device for it. Returns the names that none has taken."""
    untaken = list(options)
    for line in lines:
        _, devices = line.declare()
        known = {option.name for device in devices for option in device.options}
        known |= {MASK_NOISE.name} if line.command == CTF_READER else set()
        line.options |= {name: value for name, value in options.items() if name in known}
        untaken = [name for name in untaken if name not in known]
    return untaken


def merged(lines: Iterable[Line]) -> Workflow:
    workflow = Workflow(vocabulary=O2Vocabulary())
    for line in lines:
        workflow = extended(workflow, *line.declare())
    return workflow


def as_shell_text(lines: Sequence[Line]) -> str:
    """Its first command leaves stdin alone, so that the text can be piped into a shell."""
    commands = [shlex.join([line.command, *line.words]) for line in lines]
    commands[0] += " < /dev/null"
    return " |\n".join(commands)
