"""The test's settings, from O2's environment variables."""

import math
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import click

from o2flow.errors import UserError, did_you_mean
from o2flow.machine import MAX_THREADS, all_cores
from o2flow.simulation.options import BEAMS, BUNCH_CROSSINGS_PER_ORBIT, SimulationOptions
from o2flow.simulation.tpc_timeframes import NOMINAL_MAX_TIME_BIN
from o2flow.tpc.codec.conditions import MAX_TIME_BIN

# The commands that users can give options and keys of their own, by O2's names for them.
COMMANDS = {
    f"o2_{name.replace('-', '_')}_workflow": f"o2flow-{name}-workflow"
    for name in ("ctf-reader", "ctf-writer", "its-reco", "itsmft-entropy-encoder", "its-qc", "gpu-reco", "tpc-reco")
}
# Set for the real detector's data or for O2's own script. The stages run without them.
WITHOUT_EFFECT = {
    "NEventsQED": "no QED electrons are simulated",
    "ALICEO2_CCDB_LOCALCACHE": "the simulated conditions must not mix with others",
    "DPL_CONDITION_BACKEND": "the test serves its own conditions",
    "JOBUTILS_NOEXIT_ON_ERROR": "the test stops at its first failure",
}

_NOMINAL_ORBITS = 128
_REPEATS = 0.6
_ARGUMENTS_PREFIX, _KEYS_PREFIX = "ARGS_EXTRA_PROCESS_", "CONFIG_EXTRA_PROCESS_"
# Those that are passed on to every workflow.
_DRIVER_OPTIONS = {
    "SHMSIZE": "shm-segment-size",
    "SEVERITY": "severity",
    "TIMEFRAME_RATE_LIMIT": "timeframes-rate-limit",
}


@dataclass(frozen=True)
class Settings:
    sample: SimulationOptions
    orbits: int
    gpu: str | None  # cuda or hip
    gpu_memory: int | None
    threads: int
    delay: float
    least_ctf_bytes: int
    timeframes_per_ctf: int
    stops_after_data: bool
    prints_workflows: bool
    runs: bool
    driver_arguments: list[str]
    extra_arguments: dict[str, list[str]]  # by command
    extra_keys: dict[str, str]
    keys_for_all: str

    @property
    def has_tpc(self) -> bool:
        return self.sample.tpc

    @property
    def detectors(self) -> str:
        return "ITS,TPC" if self.has_tpc else "ITS"


def read_settings(environment: Mapping[str, str]) -> Settings:
    """An empty variable counts as not set."""
    variables = _Variables({name: text for name, text in environment.items() if text.strip()})
    orbits = variables.whole("NHBPERTF", _NOMINAL_ORBITS, 1, MAX_TIME_BIN * _NOMINAL_ORBITS // NOMINAL_MAX_TIME_BIN)
    gpu, mode = _gpu(variables), variables.choice("WORKFLOWMODE", "run", "print")
    if not math.isfinite(delay := variables.typed("TFDELAY", click.FloatRange(min=0), 0.0)):
        raise UserError(f"TFDELAY must be finite, not {delay}")
    passed_on = [f"--{option}={variables[name]}" for name, option in _DRIVER_OPTIONS.items() if name in variables]
    return Settings(
        sample=_sample(variables, orbits),
        orbits=orbits,
        gpu=gpu,
        gpu_memory=variables.typed("GPUMEMSIZE", click.IntRange(min=1), None),
        threads=variables.whole("NJOBS", all_cores(), 1, MAX_THREADS),
        delay=delay,
        least_ctf_bytes=variables.whole("CTF_MINSIZE", 10**10, 0),
        timeframes_per_ctf=variables.whole("CTF_MAX_PER_FILE", 2, 0),  # O2's 40000 would never begin a second file
        stops_after_data=variables.flag("DISABLE_PROCESSING"),
        prints_workflows=variables.flag("PRINT_WORKFLOW") or mode == "print",
        runs=mode == "run",
        driver_arguments=[*passed_on, *variables.words("ARGS_ALL_EXTRA")],
        extra_arguments={command: variables.words(name) for command, name in variables.per_command(_ARGUMENTS_PREFIX)},
        extra_keys={command: variables[name] for command, name in variables.per_command(_KEYS_PREFIX)},
        keys_for_all=variables.get("ALL_EXTRA_CONFIG", ""),
    )


class _Variables(dict[str, str]):
    def typed(self, name: str, kind: Any, default: Any) -> Any:
        try:
            return kind.convert(self[name].strip(), None, None) if name in self else default
        except click.BadParameter as error:
            raise UserError(f"{name}: {error.message}") from None

    def whole(self, name: str, default: int, lowest: int, highest: int | None = None) -> int:
        return int(self.typed(name, click.IntRange(lowest, highest), default))

    def flag(self, name: str, default: bool = False) -> bool:
        return bool(self.typed(name, click.BOOL, default))

    def choice(self, name: str, *choices: str) -> str:
        """The first is the default."""
        return str(self.typed(name, click.Choice(choices, case_sensitive=False), choices[0]))

    def words(self, name: str) -> list[str]:
        try:
            return shlex.split(self.get(name, ""))
        except ValueError as error:
            raise UserError(f"{name}: {error}") from None

    def per_command(self, prefix: str) -> list[tuple[str, str]]:
        known = {prefix + name: command for name, command in COMMANDS.items()}
        for name in self.keys() - known.keys():
            if name.startswith(prefix):
                raise UserError(f"{name} names no command of this test.{did_you_mean(name, known)}")
        return [(command, name) for name, command in known.items() if name in self]


def _gpu(variables: _Variables) -> str | None:
    kind = variables.choice("GPUTYPE", "CUDA", "HIP", "CPU")
    names_gpu = "GPUTYPE" in variables and kind != "CPU"
    is_enabled = variables.flag("ENABLE_GPU_TEST", names_gpu)
    if is_enabled and kind == "CPU":
        raise UserError("ENABLE_GPU_TEST needs GPUTYPE=CUDA or HIP, not CPU")
    return kind.lower() if is_enabled else None


def _sample(variables: _Variables, orbits: int) -> SimulationOptions:
    """The collisions come at the nominal rate, unless they are too many for the timeframe."""
    beam_type, events = variables.choice("BEAMTYPE", "PbPb", "pp"), variables.whole("NEvents", 10, 1)
    beam = BEAMS[beam_type]
    room = orbits * BUNCH_CROSSINGS_PER_ORBIT // beam.frame_length
    detectors = set(variables.get("WORKFLOW_DETECTORS", "ALL").upper().replace(",", " ").split())
    if detectors not in ({"ALL"}, {"ITS"}, {"ITS", "TPC"}):
        raise UserError(f"WORKFLOW_DETECTORS takes ALL, ITS,TPC or ITS, not {variables['WORKFLOW_DETECTORS']}")
    has_tpc = detectors != {"ITS"}
    return SimulationOptions(
        beam_type,
        timeframes=variables.whole("NTIMEFRAMES", 3, 1),
        events=events,
        frames=min(max(math.ceil(events / beam.collisions_per_frame), 2), room),
        seed=variables.whole("O2SIMSEED", 0, 0),
        repeats=_REPEATS,
        tpc=has_tpc,
        tpc_max_time_bin=NOMINAL_MAX_TIME_BIN * orbits // _NOMINAL_ORBITS if has_tpc else NOMINAL_MAX_TIME_BIN,
    )
