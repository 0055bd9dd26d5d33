import its_runs
import pytest

from o2flow.its.settings import make_settings
from o2flow.its.tracker import Tracker


@pytest.fixture(scope="session")
def simulated():
    return its_runs.simulated


@pytest.fixture(scope="session")
def pp(simulated):
    return simulated(beam_type="pp", events=200, seed=11)


@pytest.fixture(scope="session")
def pbpb(simulated):
    return simulated(beam_type="PbPb", events=6, seed=12)


@pytest.fixture(scope="session")
def make_tracker():
    def make(backend, conditions, mode="async", beam_type="pp", keys=None, detector=None):
        tracker = Tracker(backend, make_settings(mode, beam_type, keys or {}, detector))
        tracker.set_conditions(conditions)
        return tracker

    return make
