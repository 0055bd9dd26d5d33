import pytest
from tpc_inputs import NOMINAL

from o2flow.simulation.tpc_timeframes import simulate_tpc
from o2flow.tpc.decoder import Decoder


@pytest.fixture(scope="session")
def decode(backend):
    decoder = Decoder(backend)
    return lambda compressed: decoder.decode(compressed)[0]


@pytest.fixture(scope="session")
def simulated_tpc():
    return simulate_tpc(200_000, NOMINAL, (7,), threads=2)
