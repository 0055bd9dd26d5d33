"""From the chain's products to messages, counts and O2's log lines, for a stage's own device and for the tracker's."""

from collections import Counter
from typing import Any

import numpy as np

from o2flow.barrel.aod.tables import upc_spans
from o2flow.barrel.chain import TABLES, Products
from o2flow.barrel.records import BEAM, AssociationFlag
from o2flow.barrel.settings import ChainSettings, Step
from o2flow.devices.barrel.messages import AOD_FACTS, TABLE_LAYOUTS
from o2flow.devices.barrel.vertexing_specs import OUTPUTS_OF
from o2flow.framework.device import Context
from o2flow.framework.log import log
from o2flow.its.records import Records
from o2flow.messages.headers import Timing
from o2flow.messages.table import Table
from o2flow.track.state import WEAKEST_FIELD

_TOTAL_NAMES = {Step.COLLISIONS: "Primary vertexing", Step.V0S: "Secondary vertexing", Step.AOD: "aod producer dpl"}


class ChainOutputs:
    def __init__(self, context: Context, settings: ChainSettings, where: str) -> None:
        self._context, self._steps = context, [step for step in Step if step in settings.steps]
        self._bindings = {spec.binding for step in self._steps for spec in OUTPUTS_OF[step]}
        self.wanted = [name for name in TABLES if name in self._bindings and context.is_consumed(name)]
        self._seconds, self._timeframes = Counter[str](), 0
        log.info("From ITS tracks alone, %s: %s", where, ", ".join(self._steps))
        if Step.V0S in self._steps:
            log.info("No cascades or 3-body decays are searched, and no strangeness is tracked")

    def take_field(self, bz: float) -> None:
        if Step.V0S in self._steps and abs(bz) < WEAKEST_FIELD:
            log.warning("Without a magnetic field there are no momenta, and so no V0s")

    def of(self, products: Products, bz: float, frame_flags: Records | None) -> dict[str, Any]:
        (clock, frames), outputs = products.timed, {**products.tables, "beam": products.beam}
        if Step.AOD in self._steps:
            flags = np.zeros(len(frames), np.uint8) if frame_flags is None else frame_flags
            outputs["aod_facts"] = np.array([(clock.first_orbit, bz)], AOD_FACTS)
            outputs["aod_upc_spans"] = upc_spans(frames, flags, clock)
        self._note(products)
        return {name: value for name, value in outputs.items() if name in self._bindings}

    def stand_in(self, timing: Timing, bz: float, tracks: int = 0) -> dict[str, Any]:
        """For a dropped timeframe, whose tracks have no collision."""
        outputs: dict[str, Any] = {name: Table.empty(0, dtype) for name, dtype in TABLE_LAYOUTS.items()}
        unknown = (-1, AssociationFlag.AMBIGUOUS | AssociationFlag.NO_APPROACH, *[np.nan] * 6)
        outputs["associations"] = Table.of(np.array([unknown], TABLE_LAYOUTS["associations"]).repeat(tracks))
        outputs["beam"], outputs["aod_upc_spans"] = np.zeros(1, BEAM), np.zeros((0, 2), np.int64)
        outputs["aod_facts"] = np.array([(timing.first_orbit, bz)], AOD_FACTS)
        return {name: value for name, value in outputs.items() if name in self._bindings}

    def _note(self, products: Products) -> None:
        """The lines have the stage's time in both of O2's places for it."""
        sizes, counts, lines = products.sizes, {}, []
        times = {str(step): products.milliseconds.get(step, 0.0) for step in self._steps}
        seconds = {step: ms / 1000 for step, ms in times.items()}
        if (took := seconds.get(Step.COLLISIONS)) is not None:
            counts["collisions"] = sizes.collisions
            lines.append(f"Found {sizes.collisions} PVs, Time CPU/Real:{took:.3f}/{took:.3f}")
            lines.append(f"Made {sizes.tracks} track associations for {sizes.collisions} vertices")
        if (took := seconds.get(Step.V0S)) is not None:
            counts["V0s"] = sizes.v0s
            lines.append(f"Found {sizes.v0s} V0s. Timing: CPU: {took:.2f} Real: {took:.2f} s")
        if Step.AOD in seconds:
            lines.append(f"FOUND {sizes.collisions} primary vertices")
        log.info("%s", "\n".join(lines))
        self._context.note_counts(counts)
        self._context.note_stage_times(times)
        self._seconds.update(seconds)
        self._timeframes += 1

    def finish(self) -> None:
        for step in self._steps:
            name, took = _TOTAL_NAMES[step], self._seconds[step]
            log.info("%s total timing: Cpu: %.3e Real: %.3e s in %d slots", name, took, took, self._timeframes)
