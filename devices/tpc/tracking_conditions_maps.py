"""Chooses the TPC's correction maps, and scales them to the collision rate of each timeframe."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

from o2flow.compute.slices import RefusedTimeframeError
from o2flow.errors import UserError
from o2flow.framework.log import log
from o2flow.tpc.files.scaling_files import parse_episodes, parse_parameters, parse_scaler, parse_weights
from o2flow.tpc.files.shift_table import MAPS, ShiftTable, parse_shift_table, read_shift_table
from o2flow.tpc.files.spline_map import SplineMap, parse_spline_map
from o2flow.tpc.tracking import correction_settings as names
from o2flow.tpc.tracking.correction import MAX_SHIFT, CorrectionMap
from o2flow.tpc.tracking.correction_grid import grid_for
from o2flow.tpc.tracking.correction_settings import LUMI_DEFAULTS, LUMI_GROUP, CorrectionSettings, Mode, Rate

Fetch = Callable[[str], bytes | None]  # A conditions object by its path.
Clock = Callable[[], float]  # The timeframe's start, in ms since 1970.
_Map = ShiftTable | SplineMap | None  # None shifts nothing.

# The map, and the one by which it is scaled.
_PATHS = {
    Mode.LINEAR: (names.MAP_PATH, names.REFERENCE_PATH),
    Mode.DERIVATIVE: (names.MAP_PATH, names.DERIVATIVE_PATH),
    Mode.MC_DERIVATIVE: (names.MC_MAP_PATH, names.MC_DERIVATIVE_PATH),
    Mode.STATIC: (names.REFERENCE_PATH, ""),
}
_MOST_CURRENTS = 30  # O2 takes a map's rate above this for a luminosity, and one below for the currents.
_LARGEST_HARMLESS_ERROR = 0.02  # cm: a third of the best cluster's resolution.
_WAY_OUT = "Give a table of shifts with --tpc-shifts, or do without a correction by --corrmap-lumi-mode 3."


@dataclass(frozen=True, eq=False)
class _Resampled:
    correction: CorrectionMap | None
    rates: tuple[float | None, ...] = ()  # At which its two maps hold, where they say so.

    @cached_property
    def largest_change(self) -> float:
        change = self.correction.change if self.correction else None
        return 0.0 if change is None else float(max(change.max(), -change.min()))


class CorrectionSource:
    def __init__(self, settings: CorrectionSettings) -> None:
        self._settings = settings
        self._parameters, self._scaler = lru_cache(1)(parse_parameters), lru_cache(1)(parse_scaler)
        self._weights, self._episodes = lru_cache(1)(parse_weights), lru_cache(1)(parse_episodes)
        self._resampled, self._scaled = lru_cache(1)(self._resample), lru_cache(1)(_scaled)
        self._say = lru_cache(1)(log.info)
        self._from_table = None
        if settings.table:
            self._from_table = self._combined({str(settings.table): read_shift_table(settings.table)})
            if settings.rate or settings.mode or settings.has_m_shape or settings.lumi_keys:
                log.warning("A table of shifts is applied as it is, so the options and keys that scale maps do nothing")

    def of(self, fetch: Fetch, time: Clock) -> CorrectionMap | None:
        """The same object until it changes."""
        try:
            resampled = self._from_table or self._of_conditions(fetch, time)
        except RefusedTimeframeError:
            raise
        except UserError as error:
            raise UserError(
                f"the TPC's distortions cannot be corrected: {str(error).rstrip('.')}. {_WAY_OUT}"
            ) from None
        return resampled.correction

    def _of_conditions(self, fetch: Fetch, time: Clock) -> _Resampled:
        settings, lumi = self._settings, LUMI_DEFAULTS | dict(self._settings.lumi_keys)
        if settings.mode != Mode.OFF and lumi["lumiMean"] >= 0 and (content := fetch(names.PARAMETERS_PATH)):
            lumi |= self._parameters(content) | dict(settings.lumi_keys)
        if settings.mode == Mode.OFF or lumi["lumiMean"] < 0:
            cause = "--corrmap-lumi-mode 3" if settings.mode == Mode.OFF else f"a negative {LUMI_GROUP}.lumiMean"
            self._say("The TPC's distortions are not corrected: %s switches that off", cause)
            return _Resampled(None)
        is_hit = settings.has_m_shape and (content := fetch(names.M_SHAPE_PATH)) and self._episodes(content)
        if is_hit and len(is_hit.times) and is_hit.has_one_at(time()):
            raise RefusedTimeframeError(
                f"by {names.M_SHAPE_PATH}, the TPC has an M-shaped distortion at this time, which o2flow cannot "
                "correct. Without --enable-M-shape-correction, the timeframe is tracked all the same."
            )
        resampled = self._resampled(*self._contents(fetch))
        if not resampled.largest_change:
            return resampled
        return self._scaled(resampled, self._scale(resampled, lumi, fetch, time))

    def _contents(self, fetch: Fetch) -> list[tuple[str, bytes]]:
        path, second_path = _PATHS[self._settings.mode]
        if (content := fetch(path)) is None:
            others = ((other, fetch(other)) for other in names.MAP_PATHS if other != path)
            return [(other, found) for other, found in others if found is not None]
        if self._settings.rate == Rate.NONE or not second_path:
            return [(path, content)]
        second = fetch(second_path)
        return [(path, content)] + ([] if second is None else [(second_path, second)])

    def _resample(self, *contents: tuple[str, bytes]) -> _Resampled:
        mode, maps = self._settings.mode, {path: _parsed(path, content) for path, content in contents}
        needed = _PATHS[mode][: 1 if self._settings.rate == Rate.NONE or mode == Mode.STATIC else 2]
        shifting = [path for path, shifts in maps.items() if shifts]
        if shifting and (lacking := [path for path in needed if path not in maps]):
            raise UserError(
                f"the conditions have {shifting[0]}, but not {lacking[0]}, which --lumi-type {self._settings.rate:d} "
                f"--corrmap-lumi-mode {mode:d} needs"
            )
        return self._combined(maps)

    def _combined(self, maps: dict[str, _Map]) -> _Resampled:
        """Of one map, or of a map and the one by which it is scaled."""
        if not (shifting := [shifts for shifts in maps.values() if shifts]):
            cause = f"all shifts of {' and '.join(maps)} are 0" if maps else "the conditions have no map"
            self._say("The TPC's distortions are not corrected: %s", cause)
            return _Resampled(None)
        grid = grid_for(shifting)
        nodes, *second = (grid.nodes_of(shifts) for shifts in maps.values())
        change = (nodes - second[0] if self._settings.mode == Mode.LINEAR else second[0]) if second else None
        self._say.cache_clear()
        log.log(
            logging.INFO if grid.error < _LARGEST_HARMLESS_ERROR else logging.WARNING,
            "The TPC's distortions are corrected by %s, with shifts of up to %.2f cm. "
            "A grid of %d x %d nodes in each row follows them to %.0f µm",
            *(" and ".join(maps), max(nodes.max(), -nodes.min()), grid.across, grid.along, 1e4 * grid.error),
        )
        return _Resampled(CorrectionMap(nodes, change), tuple(map(self._rate_of, maps.values())))

    def _rate_of(self, shifts: _Map) -> float | None:
        if not isinstance(shifts, SplineMap):
            return None
        if self._settings.rate == Rate.LUMINOSITY:
            return shifts.luminosity if _MOST_CURRENTS <= shifts.luminosity < 1e30 else None
        return next((rate for rate in (shifts.currents or 0, shifts.luminosity) if 0 < rate <= _MOST_CURRENTS), None)

    def _scale(self, resampled: _Resampled, lumi: dict[str, float], fetch: Fetch, time: Clock) -> float:
        """What the change is multiplied by. It is 0 at the rate of the map itself."""
        settings = self._settings

        def mean_rate(key: str, number: int) -> float:
            if not (rate := lumi[key] or resampled.rates[number]):
                what = "luminosity" if settings.rate == Rate.LUMINOSITY else "currents"
                path = _PATHS[settings.mode][number]
                raise UserError(f"{path} does not say at which {what} it holds, nor does the key {LUMI_GROUP}.{key}")
            return rate

        if settings.rate == Rate.LUMINOSITY:
            if not (rate := lumi["lumiInst"] * lumi["lumiInstFactor"]) > 0:
                raise UserError(
                    "--lumi-type 1 scales the maps by the luminosity, and o2flow does not read the trigger's counters, "
                    f"so it needs the key {LUMI_GROUP}.lumiInst"
                )
        elif content := fetch(names.SCALER_PATH):
            weights = fetch(names.WEIGHTS_PATH)
            rate = self._scaler(content).mean_before(time(), self._weights(weights) if weights else None)
            if rate < 0:
                raise RefusedTimeframeError(
                    f"{names.SCALER_PATH} has no valid currents at this time to scale the maps by"
                )
        else:
            raise UserError(f"--lumi-type 2 scales the maps by the TPC's currents, and {names.SCALER_PATH} is absent")
        mean = mean_rate("lumiMean", 0)
        scale = (rate - mean) / (mean if settings.mode == Mode.LINEAR else mean_rate("lumiMeanRef", 1))
        if not abs(scale) * resampled.largest_change <= MAX_SHIFT:
            raise UserError(f"a rate of {rate:g} scales the map for {mean:g} to shifts of over {MAX_SHIFT:g} cm")
        return scale


def _scaled(resampled: _Resampled, scale: float) -> _Resampled:
    log.info("The TPC's correction is its map plus %.4g times the part that follows the rate", scale)
    return _Resampled(resampled.correction and replace(resampled.correction, scale=scale))


def _parsed(path: str, content: bytes) -> _Map:
    kind = MAPS[path]
    with kind.reading():
        return parse_shift_table(kind, content) if kind.is_table(content) else parse_spline_map(kind, content)
