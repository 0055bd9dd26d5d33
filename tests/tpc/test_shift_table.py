"""The table of shifts that users write."""

import itertools

import numpy as np
import pytest

from o2flow.errors import UserError
from o2flow.tpc.files.shift_table import ShiftTable, read_shift_table
from o2flow.tpc.geometry import ROW_X
from o2flow.tpc.tracking.correction import WIDEST_Y_OVER_X, CorrectionMap
from o2flow.tpc.tracking.correction_grid import TOLERANCE, grid_for

HEADER = "sector,row,y_over_x,drift_length,dx,dy,dz"


def linear_shifts(sector, row, y_over_x, drift_length):
    return ROW_X[row] / 100 + sector / 10, y_over_x * drift_length / 20, -drift_length / 125


def lines_of(rows=(0, 70, 151), across=(-0.18, 0.18), along=(0, 100, 250)):
    places = itertools.product(range(36), rows, across, along)
    return [",".join(map(str, (*place, *linear_shifts(*place)))) for place in places]


def read(folder, text):
    (path := folder / "shifts.csv").write_text(text)
    return read_shift_table(path)


def test_shifts_are_linear_between_the_rows_of_a_table_in_any_order(tmp_path):
    rng = np.random.default_rng(1)
    table = read(tmp_path, "\n".join([HEADER, *rng.permutation(lines_of())]))
    correction = CorrectionMap(grid_for([table]).nodes_of(table))
    sector, row = rng.integers(36, size=2000), rng.integers(152, size=2000)
    across, length = rng.uniform(-0.17, 0.17, 2000), rng.uniform(-20, 300, 2000)
    misses = correction.at(sector, row, across * ROW_X[row], length) - linear_shifts(
        sector, row, across, length.clip(0, 250)
    )
    assert abs(misses).max() < TOLERANCE


def test_a_bump_in_one_row_gets_the_grid_that_it_needs():
    axes = np.arange(36), np.arange(152), np.linspace(-1, 1, 5) * WIDEST_Y_OVER_X, np.array([0, 125, 250])
    shifts = np.zeros((36, 152, 5, 3, 3), np.float32)
    shifts[29, 41, 1, 1, 1] = 0.5
    grid = grid_for([table := ShiftTable(axes, shifts)])
    assert (grid.across, grid.error < TOLERANCE) == (5, True)
    bump = CorrectionMap(grid.nodes_of(table)).at(29, 41, axes[2][1] * ROW_X[41], 125)
    np.testing.assert_allclose(bump, [0, 0.5, 0], atol=0.04)  # Its peak lies between two nodes.


def test_a_spreadsheets_table_without_some_columns(tmp_path):
    table = read(
        tmp_path, "Shifts of May\r\n\r\nDrift length [cm];dX [cm];dY;dZ;note\r\n0;0;0;0;\r\n250;2,5;−1;0;far\r\n"
    )
    shifts = table.sampled(np.array([0, 35]), np.array([3, 140]), np.array([0.1]), np.array([100.0]))
    np.testing.assert_allclose(shifts.reshape(2, 3), [[1, -0.4, 0]] * 2, rtol=1e-6)
    assert read(tmp_path, "dx,dy,dz\n0,0,0\n") is None


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ([HEADER], "it has no rows"),
        ([HEADER, *lines_of()[:-1]], "no row for sector 35, row 151, y_over_x 0.18, drift_length 250"),
        ([HEADER, *lines_of()[1:]], "no row for sector 0, row 0, y_over_x -0.18, drift_length 0"),
        ([HEADER, *lines_of()[:-18]], "it lacks sector 35"),
        ([HEADER, *lines_of(), lines_of()[1]], "line 3 and line 650 are at the same place"),
        ([HEADER.replace("drift_length", "z"), *lines_of()], "Its columns 'z' mean nothing here"),
        ([HEADER, *lines_of(rows=(0, 62))], "row runs only from 0 to 62"),
        ([HEADER, *lines_of(along=(0, 2.5))], "drift_length runs only from 0 to 2.5"),
        ([HEADER, *lines_of(across=(-14, 14))], "line 2: y_over_x is -14"),
        (["row,dx,dy,dz", "0,1,1,1", "152,1,1,1"], "line 3: row is 152, and must be a whole number from 0 to 151"),
        (["dx,dy,dz", "1,nan,1"], "line 2: dy is nan"),
        (["dx,dy,dz", "300,1,1"], "line 2: dx is 300"),
        (["dx [mm],dy,dz", "1,1,1"], "lacks the column dx"),
        (["dx,dy,dz,format_version", "1,1,1,2"], "reads version 1"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(tmp_path, lines, cause):
    with pytest.raises(UserError, match=f"shifts.csv.*{cause}"):
        read(tmp_path, "\n".join(lines))
