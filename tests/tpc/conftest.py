import pytest
from tpc_inputs import NOMINAL, decoder_like_o2

from o2flow.simulation.tpc_timeframes import simulate_tpc


@pytest.fixture(scope="session")
def decode(backend):
    decoder = decoder_like_o2(backend)
    return lambda compressed: decoder.decode(compressed)[0]


@pytest.fixture(scope="session")
def simulated_tpc():
    return simulate_tpc(200_000, NOMINAL, (7,), threads=2)
