import struct
from pathlib import Path

import pytest
from streamed_objects import block, snapshot

from o2flow.errors import UserError
from o2flow.io.conditions.orbit_reset import ORBIT_RESET, parse_orbit_reset, write_orbit_reset
from o2flow.io.conditions.run_record import parse_run_record
from o2flow.io.root.layouts import layout
from o2flow.its.files import run_parameters as run


def by_root(name):
    return (Path(__file__).parent / "root-6.36" / f"{name}.root").read_bytes()  # by make_run_parameters.C


def test_objects_that_root_has_written():
    assert run.parse_alpide_param(by_root("alpide_param")) == {
        "roFrameLengthInBC": 594,
        "roFrameLengthTrig": 6000,
        "roFrameBiasInBC": 64,
        "roFrameLayerLengthInBC": (198, 198, 198, 594, 594, 594, 0),
    }
    assert run.parse_beam_type(by_root("beams")) == "PbPb"
    assert parse_orbit_reset(by_root("orbit_reset")) == 1699990000123456


def test_objects_come_back_as_written(tmp_path):
    alpide = {"roFrameLengthInBC": 198, "roFrameLayerLengthInBC": (99,) * 7}
    clusterer = {"maxBCDiffToMaskBias": -10, "maxSOTMUS": 8.5}
    run.write_alpide_param(tmp_path, alpide)
    run.write_clusterer_param(tmp_path, clusterer)
    run.write_beam_type(tmp_path, "pp")
    write_orbit_reset(tmp_path, 123)

    assert run.parse_alpide_param(run.ALPIDE_PARAM.file_in(tmp_path).read_bytes()) == alpide
    assert run.parse_clusterer_param(run.CLUSTERER_PARAM.file_in(tmp_path).read_bytes()) == clusterer
    assert run.parse_beam_type(run.BEAMS.file_in(tmp_path).read_bytes()) == "pp"
    assert parse_orbit_reset(ORBIT_RESET.file_in(tmp_path).read_bytes()) == 123


def beams(*charges):
    """The file has no streamer for the pairs."""
    described = layout(run.BEAMS.o2_class, 1, "pair<long,int> mAtomicNumberB1; pair<long,int> mAtomicNumberB2")
    data = block(1, *(block(0, b"sum!", struct.pack(">qi", 5, charge)) for charge in charges))
    return snapshot(described.name, data, [described])


@pytest.mark.parametrize(
    ("charges", "beam_type"),
    [((1, 1), "pp"), ((1, 82), "pp"), ((8, 8), "pp"), ((10, 10), "pp"), ((54, 54), "PbPb"), ((0, 82), None)],
)
def test_only_two_heavy_beams_count_as_lead(charges, beam_type):
    assert run.parse_beam_type(beams(*charges)) == beam_type


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        ({"roFrameLengthInBC": 0}, "its roFrameLengthInBC is 0, and must be from 1 to 3564"),
        ({"roFrameLengthInBC": (1, 2)}, "roFrameLengthInBC .* must be a number"),
        ({"roFrameLengthInBC": 198, "strobeDelay": float("nan")}, "its strobeDelay is not finite"),
        ({"strobeDelay": 1.0}, "has no member roFrameLengthInBC"),
    ],
)
def test_impossible_parameters_are_refused(tmp_path, members, cause):
    run.write_alpide_param(tmp_path, members)

    with pytest.raises(UserError, match=f"ITS/Config/AlpideParam: .*{cause}"):
        run.parse_alpide_param(run.ALPIDE_PARAM.file_in(tmp_path).read_bytes())


def test_impossible_beams_and_times_are_refused():
    with pytest.raises(UserError, match="GRPLHCIF: a beam's atomic number is 208"):
        run.parse_beam_type(beams(208, 82))
    for data, cause in (bytes(4), "holds no time"), (struct.pack(">Iq", 1, -5), "-5 µs"), (b"\0\0\0\2", "ends early"):
        with pytest.raises(UserError, match=f"OrbitReset: .*{cause}"):
            parse_orbit_reset(snapshot("vector<Long64_t>", data))


def test_the_runs_record_is_read_between_members_that_are_never_built():
    assert parse_run_record(by_root("run")) == (544772, 1700000000000, 1700000600000, 32)
