"""`o2flow doctor`: tries both jobs on each back end, and compares their results with the simulation's truth."""

import platform
import sys
from pathlib import Path

import click

from o2flow.compute.backend import Backend
from o2flow.compute.backends import BACKEND_NAMES, open_backend
from o2flow.errors import UserError
from o2flow.its.settings import make_settings
from o2flow.its.tracker import Tracker
from o2flow.ops.extras import EXTRAS, has_extra
from o2flow.simulation.sample import SimulationOptions, simulate
from o2flow.simulation.scoring import score_tracks
from o2flow.simulation.timeframes import Timeframe
from o2flow.simulation.tpc_timeframes import NOMINAL_FIELD, NOMINAL_MAX_TIME_BIN, simulate_tpc
from o2flow.tpc.clusters import first_difference
from o2flow.tpc.codec.conditions import Conditions
from o2flow.tpc.codec.decoder import Decoder
from o2flow.tpc.codec.encoder import Encoder
from o2flow.version import __version__

_TPC_CLUSTERS, _LEAST_EFFICIENCY = 20_000, 0.95


def examine() -> bool:
    """Whether a back end works."""
    click.echo(f"o2flow {__version__} in {Path(__file__).parents[1]}")
    click.echo(f"Python {platform.python_version()} at {sys.executable}\n\nBack ends:")
    works = [_try(name) for name in BACKEND_NAMES]
    click.echo("\nExtras:")
    for name in EXTRAS:
        click.echo(f"  {name:9}{'installed' if has_extra(name) else 'not installed'}")
    return any(works)


def _try(name: str) -> bool:
    try:
        backend = open_backend(name)
        _check_tpc(backend)
        _check_its(backend)
    except Exception as error:  # a broken compiler, driver or library may raise anything
        cause = str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
        click.echo(f"  {name:9}does not work: {cause.partition(' was asked for, but ')[2] or cause}")
        return False
    click.echo(f"  {name:9}works: {backend.description}")
    return True


def _check_tpc(backend: Backend) -> None:
    truth, tracks = simulate_tpc(_TPC_CLUSTERS, Conditions(NOMINAL_FIELD, NOMINAL_MAX_TIME_BIN), (1,))
    decoded, _ = Decoder(backend).decode(Encoder(backend).encode(truth, tracks))
    if difference := first_difference({"it": decoded, "the truth": truth}):
        raise UserError(f"its TPC clusters are wrong: {difference}")


def _check_its(backend: Backend) -> None:
    sample, tracker = simulate(SimulationOptions()), Tracker(backend, make_settings("async", "pp", {}))
    tracker.set_conditions(sample.conditions)
    results = [tracker.run(each.clusters)[0] for each in sample.timeframes if isinstance(each, Timeframe)]
    if not (efficiency := score_tracks(sample.truth, results).efficiency) >= _LEAST_EFFICIENCY:
        raise UserError(f"it finds only {efficiency:.0%} of the ITS tracks")
