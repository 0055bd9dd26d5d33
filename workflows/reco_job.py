"""From what is asked of `o2flow reco` to its pipe, and to the lines that say what it has chosen."""

import os
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from o2flow.ctf.detectors import DECODED, choose_detectors
from o2flow.devices.common.options import GPU_DEVICE, OUTPUT_DIR
from o2flow.devices.ctf.specs import FILE_REGEX
from o2flow.errors import UserError
from o2flow.framework.declaring import common_options as common
from o2flow.framework.declaring.config_files import read_config_file
from o2flow.framework.declaring.key_values import parse_key_values
from o2flow.framework.declaring.merging import check_whole_pipe, configure
from o2flow.framework.declaring.workflow import QuotedOptions
from o2flow.framework.planning.plan import Plan
from o2flow.framework.planning.topology import build_topology
from o2flow.io.input_lists import split_items
from o2flow.io.names import for_log
from o2flow.its.clustering.settings import SQUASHING
from o2flow.ops.farm.options import ClusterOptions, FarmOptions
from o2flow.ops.reco import choices
from o2flow.ops.reco.contents import Kind, is_derived
from o2flow.ops.reco.screen import amount, row, rows
from o2flow.ops.reco.survey import CLUSTER_FILE, Surveyor
from o2flow.workflows.reco_pipe import (
    COMPRESSED,
    FILE_INPUTS,
    PRODUCTS,
    Line,
    as_shell_text,
    choose_products,
    detectors_of,
    hand_out,
    make_lines,
    merged,
)

_MOST_RUNS_SHOWN = 3
_ITS_WORDS = {"its-tracks", "vertices", "aod", "qc"}


@dataclass(frozen=True)
class Request:
    inputs: Sequence[str]
    output_dir: Path
    condition_backend: str | None
    products: set[str]
    has_writers: bool
    gpu_device: str
    clustering: str
    detectors: str
    passed_on: Mapping[str, Any]  # the options of the pipe's commands
    quoted: Sequence[QuotedOptions]
    farm: tuple[FarmOptions, ClusterOptions] | None
    farm_options: Mapping[str, Any]  # as they were typed


class Job:
    """Raises UserError for all that can be known to fail ahead of the run. It writes nothing."""

    def __init__(self, request: Request) -> None:
        self.request, self.remarks, self.warnings = request, list[str](), list[str]()
        given = dict(request.passed_on)
        regex, prefers_digits = given.get(FILE_REGEX.name, FILE_REGEX.default), request.clustering == choices.PRODUCTION
        is_strict = not request.farm and not given.keys() & {"skip-damaged-tf", "max-tf", "select-ctf-ids"}
        self._survey = Surveyor(str(regex), _copied_by(given), prefers_digits, is_strict).survey(request.inputs)
        if os.path.lexists(request.output_dir) and not request.output_dir.is_dir():
            raise UserError(f"cannot write into {request.output_dir}: it is no folder")
        self._products = self._choose_products()
        self._detectors = detectors_of(self._products)
        self._items = self._items_to_read()
        self._describe_input()
        clustering = self._choose_clustering()
        self._lines = make_lines(self._products, self._items, clustering != choices.STORED, not request.farm)
        shared = {spec.name: given.pop(spec.name) for spec in common.SHARED_OPTIONS if spec.name in given}
        for name in sorted(given.keys() & hand_out(self._device_options() | given, self._lines)):
            raise UserError(f"--{name} has no effect here: no device of this run takes it. --print shows the pipe")
        shared |= self._conditions(shared) | self._keys(shared, clustering) | self._checkpoint(shared)
        self._lines[-1].options |= shared
        for quoted in request.quoted:
            self._lines[-1].options.setdefault(quoted.device, []).append(quoted.text)
        self.workflow = merged(self._lines)
        configuration = check_whole_pipe(self.workflow, configure(self.workflow))
        self.plan = Plan(build_topology(self.workflow.devices), configuration)

    def farm_settings(self) -> tuple[FarmOptions, ClusterOptions]:
        assert self.request.farm
        (options, cluster), (inputs, *_) = self.request.farm, self._items.values()
        return replace(options, inputs=tuple(inputs), output_dir=self.request.output_dir), cluster

    def shell_text(self) -> str:
        *earlier, last = self._lines
        folder = self.request.output_dir
        if self.request.farm:
            options = {OUTPUT_DIR.name: folder, **self.request.farm_options}
            return as_shell_text([*self._lines, Line("o2flow-farm", options, self.farm_settings()[0].inputs)])
        making = "" if folder.is_dir() else f"mkdir -p -- {shlex.quote(str(folder))} &&\n"
        return making + as_shell_text([*earlier, replace(last, options=last.options | {common.RUN.name: True})])

    def _choose_products(self) -> dict[str, bool]:
        survey, only = self._survey, self.request.detectors
        if Kind.CTF in survey.items:
            stored = sorted({name for each in survey.stored_detectors for name in each})
            has = f"the CTFs have {', '.join(stored) or 'no timeframe with data'}"
        else:
            stored = [FILE_INPUTS[kind].detector for kind in survey.items if kind in FILE_INPUTS]
            has = f"the input has {' and '.join(kind.value for kind in survey.items)}"
        chosen = choose_detectors(only, "none")
        why_not = has if len(chosen) == len(DECODED) else f"{has}, and --onlyDet is {only}"
        given = [name for name in chosen if name in stored]
        if self.request.farm and len(survey.items) > 1 and len(given) > 1 and self.request.products <= _ITS_WORDS:
            given.remove("TPC")  # which only the QC would have taken
            if not self.request.products or "qc" in self.request.products:
                self.warnings.append("A farm reads one kind of file, so the QC lacks the TPC. Try --onlyDet TPC")
        given += [COMPRESSED] * (Kind.TPC_CLUSTERS not in survey.items)
        products = choose_products(self.request.products, given, why_not)
        return products if self.request.has_writers else {name: False for name in products if PRODUCTS[name].no_writer}

    def _items_to_read(self) -> dict[Kind, list[str]]:
        items = {
            kind: names
            for kind, names in self._survey.items.items()
            if kind == Kind.CTF or (kind in FILE_INPUTS and FILE_INPUTS[kind].detector in self._detectors)
        }
        if self.request.farm and len(items) > 1:
            raise UserError("a farm reads one kind of file: choose one detector with --write or --onlyDet")
        for kind, names in items.items():
            if kind != Kind.CTF and len(names) > 1 and not self.request.farm:
                raise UserError(
                    f"one run reads one file of {kind.value}, and the input has {len(names)}. "
                    "Run them one by one, or as tasks with --workers N"
                )
            if kind == Kind.CTF and not self.request.farm and (parts := split_items(",".join(names))) != names:
                name = next(name for name, part in zip(names, parts, strict=False) if name != part)
                raise UserError(f"'{for_log(name)}' would be misread in a comma list: put the names into a text list")
        return items

    def _describe_input(self) -> None:
        survey = self._survey
        texts = [
            f"{kind.value} in {names[0] if len(names) == 1 else amount(len(names), 'file')}"
            for kind, names in self._items.items()
        ]
        if Kind.CTF in self._items:
            runs = sorted(survey.runs)
            listed = f"run{'s' * (len(runs) > 1)} {', '.join(map(str, runs))}"
            of = f" of {amount(len(runs), 'run') if len(runs) > _MOST_RUNS_SHOWN else listed}" * bool(runs)
            texts = [f"the {' and the '.join(self._detectors)} in {amount(len(survey.ctf_names), 'CTF file')}{of}"]
        self.remarks += rows("Input", texts)

    def _choose_clustering(self) -> str:
        asked = self.request.clustering
        if "ITS" not in self._detectors:
            if asked != choices.AUTO:
                raise UserError("--clustering has no effect here: this run leaves out the ITS")
            return choices.STORED
        choice = choices.choose_clustering(asked, self._survey)
        is_anew, writes_tracks = choice.value != choices.STORED, self._products["its-tracks"]
        self.remarks.append(
            row("Clusters", choice.reason + f"; they go to {CLUSTER_FILE}" * (is_anew and writes_tracks))
        )
        if writes_tracks and (older := self.request.output_dir / CLUSTER_FILE).exists():
            self._check_older_clusters(older, is_anew)
        return choice.value

    def _check_older_clusters(self, path: Path, is_replaced: bool) -> None:
        """The scorer and the QC take the clusters beside the tracks for theirs."""
        if is_replaced and not is_derived(path):
            for folder in (each for each in self._survey.folders if each.samefile(path.parent)):
                raise UserError(f"cannot write {path}: it belongs to the input {folder}. Give another folder with -o")
        is_read = any(map(path.samefile, self._items.get(Kind.ITS_CLUSTERS, ())))
        if not is_replaced and not is_read and is_derived(path):
            self.warnings.append(f"{path} is from an earlier run, and these tracks do not point into it: remove it")

    def _device_options(self) -> dict[str, Any]:
        """Those that are chosen here."""
        request, cluster = self.request, self.request.farm and self.request.farm[1]
        gpu = choices.choose_gpu(request.gpu_device, works_elsewhere=bool(cluster and cluster.kind != "local"))
        self.remarks.append(row("Back end", gpu.reason))
        self.warnings += filter(None, [gpu.warning])
        options: dict[str, Any] = {GPU_DEVICE.name: gpu.value}
        if not request.farm and request.output_dir != Path():
            is_reserved = str(request.output_dir) == OUTPUT_DIR.default
            options[OUTPUT_DIR.name] = f"{os.curdir}/" * is_reserved + str(request.output_dir)
        if any(set(self._detectors) - set(stored) for stored in self._survey.stored_detectors):
            options["allow-missing-detectors"] = True
            self.warnings.append(f"Some timeframes lack the {' or the '.join(self._detectors)}, and count as empty")
        if request.farm and request.passed_on.keys() & {"max-tf", "select-ctf-ids"}:
            self.warnings.append("On a farm, --max-tf and --select-ctf-ids count the timeframes of each file")
        return options

    def _conditions(self, shared: Mapping[str, Any]) -> dict[str, str]:
        choice = choices.choose_conditions(self.request.condition_backend, self._survey)
        options, texts = {common.CONDITION_BACKEND.name: choice.value}, [choice.reason]
        remap = shared.get(common.CONDITION_REMAP.name, "")
        if choices.FIELD_PATH not in remap and (field := choices.choose_field(self._survey)):
            options[common.CONDITION_REMAP.name] = f"{remap};file://{field}={choices.FIELD_PATH}".lstrip(";")
            texts.append(f"the field from {field}")
        has_field = common.CONDITION_REMAP.name in options
        if "ITS" in self._detectors or "tpc-tracks" in self._products:
            is_needed = "ITS" in self._detectors or not has_field
            self.remarks += rows("Conditions", texts if is_needed or choices.is_there(choice.value) else texts[1:])
            if is_needed and not remap:
                choices.require_conditions(choice.value, self._detectors[0])
        return options

    def _keys(self, shared: Mapping[str, Any], clustering: str) -> dict[str, str]:
        """The user's own keys win, also those in a file."""
        if clustering != choices.PRODUCTION:
            return {}
        text, file = shared.get(common.KEY_VALUES.name, ""), shared.get(common.CONFIG_FILE.name)
        own = parse_key_values(text) | (read_config_file(file) if file else {})
        keys = [f"{key}={value}" for key, value in SQUASHING.items() if key not in own]
        return {common.KEY_VALUES.name: ";".join(filter(None, [*keys, text]))}

    def _checkpoint(self, shared: Mapping[str, Any]) -> dict[str, str]:
        name, folder = common.CHECKPOINT_DIR.name, self.request.output_dir
        is_elsewhere = common.RESUME.name in shared and name not in shared and folder != Path()
        return {name: str(folder / str(common.CHECKPOINT_DIR.default))} if is_elsewhere else {}


def _copied_by(options: Mapping[str, Any]) -> Callable[[str], bool]:
    if "copy-cmd" not in options:
        return lambda _: False
    from o2flow.devices.ctf.copies import CopyCommand  # takes a tenth of a second

    return CopyCommand({"remote-regex": None, **options}).takes
