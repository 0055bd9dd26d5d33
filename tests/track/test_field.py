"""The three forms of field, and the map's parser."""

import os

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from track_inputs import map_text, mapped_field, polynomial, smooth_terms, solenoid

from o2flow import Field, TrackFailure, UserError
from o2flow.errors import FormatError
from o2flow.track.field_map import parse_map
from o2flow.track.propagator import Propagator

PLACES = np.random.default_rng(3).uniform(-170, 170, (3, 100))
CELLS = np.broadcast_to(smooth_terms(0.1), (5, 22, 4, 3, 20)).astype(np.float32)
LINES = map_text(CELLS).splitlines()  # The first cell is on lines 4 to 7.


def look_up(backend, field, x, y, z):
    return Propagator(backend, field, "pion", ()).field_at(x, y, z)


def components(backend, field, places=PLACES):
    values = look_up(backend, field, *places).values
    return np.array([values[axis] for axis in "xyz"])


def test_a_uniform_field_is_everywhere(backend):
    assert components(backend, Field.uniform(-2), 1000 * PLACES).T.tolist() == [[0, 0, -2]] * 100


def test_the_solenoid_follows_its_formula_and_its_current(backend):
    np.testing.assert_allclose(components(backend, Field.solenoid(-30_300)), -1.01 * solenoid(*PLACES), atol=2e-6)
    assert components(backend, Field.solenoid(12_000), (0, 0, 0))[2] == pytest.approx(2.0454)
    assert not components(backend, Field.solenoid(50)).any()


def test_a_map_has_all_its_terms_and_follows_its_current(backend, tmp_path):
    field = mapped_field(tmp_path / "map.txt", CELLS, -29_700)
    np.testing.assert_allclose(components(backend, field), -0.99 * polynomial(CELLS[0, 0, 0])(*PLACES), atol=2e-6)


def test_each_place_has_its_cell(backend, tmp_path):
    cells = np.zeros_like(CELLS)
    cells[..., 2, 0] = 5.00675
    cells[..., 0, 0] = np.tensordot([1000, 10, 1], np.indices((5, 22, 4)), 1)
    expected = {
        (79, 1, -549): 0,
        (-80, 1, -500): 1011,
        (-1, -251, -0.1): 2102,
        (401, -1, 0): 3113,
        (0, 0, 51): 122,
        (0, 424, 549): 4211,
        (499, 0, 499): 4203,
    }
    found = components(backend, mapped_field(tmp_path / "map.txt", cells), np.transpose(list(expected)))
    assert found[0].tolist() == list(expected.values())


@pytest.mark.parametrize(("form", "radius", "half_length"), [("map", 500, 550), ("solenoid", 260, 260)])
def test_there_is_no_value_outside(backend, tmp_path, form, radius, half_length):
    field = mapped_field(tmp_path / "map.txt", CELLS) if form == "map" else Field.solenoid(30_000)
    result = look_up(backend, field, [radius - 1, radius, 0, 0, np.nan], 0, [0, 0, half_length - 1, -half_length, 0])
    assert np.isnan(result.values["z"]).tolist() == [False, True, False, True, True]
    assert result.counts == {TrackFailure.OUTSIDE_FIELD: 2, TrackFailure.BAD_INPUT: 1}


def test_what_gives_no_field_is_refused(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for make, message in [
        (lambda: Field.uniform(np.nan), "bz must be from -50 to 50"),
        (lambda: Field.uniform("5"), "bz must be a number"),
        (lambda: Field.solenoid(20_000), "current is 20000 A"),
        (lambda: Field.solenoid(np.nan), "current is nan A"),
        (lambda: Field.from_map(tmp_path / "none.txt", 30_000), "cannot read .*none.txt: No such file"),
        (lambda: Field.from_map(tmp_path / "pipe", 30_000), "not a regular file"),
        (lambda: mapped_field(tmp_path / "map.txt", CELLS, 31_000), "current is 31000 A"),
        (lambda: mapped_field(tmp_path / "map.txt", CELLS, 12_000), "5.00675 kG at its centre.*sol2k.txt"),
    ]:
        with pytest.raises(UserError, match=message):
            make()


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([], "lacks 440 of the 440 cells"),
        (LINES[:-5], r"lacks 1 of the 440 cells, such as \(4, 21, 3\)"),
        (LINES[:6], "ends inside the cell that line 4 begins"),
        (LINES[:7] + LINES[3:], r"line 8 begins the cell \(0, 0, 0\) for a second time"),
        (LINES[4:], "line 1 must begin a cell"),
        *(([header, *LINES[4:]], "line 1 must begin") for header in ("5 0 0 20", "0 -1 0 20", "0 0 0 19", "0 0 0")),
        ([LINES[3], "1 2 3", *LINES[5:]], "line 2 has 3 terms, not 20"),
        ([LINES[3], "1,5 " * 20, *LINES[5:]], "line 2 has a word that is no number"),
        *(([LINES[3], word * 20, *LINES[5:]], "line 2 has a term that is not finite") for word in ("nan ", "1e39 ")),
        (["#" * 10_000_001], "more than 10,000,000 bytes"),
    ],
)
def test_a_bad_map_is_refused_with_its_cause(lines, message):
    with pytest.raises(FormatError, match=message):
        parse_map("\n".join(lines).encode())


@settings(max_examples=10)
@given(st.integers(0, 2**32), st.sampled_from(["\n", "\r\n", "\n\n # a remark\n"]), st.sampled_from([" ", " \t "]))
def test_a_map_is_read_back_in_any_order_and_spacing(seed, line_end, space):
    rng = np.random.default_rng(seed)
    cells = (rng.normal(size=CELLS.shape) * 10.0 ** rng.integers(-12, 3, CELLS.shape)).astype(np.float32)
    blocks = map_text(cells).split("#a cell\n")[1:]
    text = "".join(blocks[index] for index in rng.permutation(len(blocks))).replace(" ", space).replace("\n", line_end)
    assert np.array_equal(parse_map(text.encode()), cells)


@settings(max_examples=60)
@given(st.integers(0, 3000), st.integers(0, 40), st.binary(max_size=6) | st.text("0123456789 .e-#\n").map(str.encode))
def test_damage_is_refused_or_stays_where_it_is(place, lost, added):
    content = "\n".join(LINES).encode()
    try:
        cells = parse_map(content[:place] + added + content[place + lost :])
    except FormatError:
        return
    assert np.isfinite(cells).all()
    assert np.count_nonzero(cells != CELLS) <= 4
