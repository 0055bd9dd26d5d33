import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from o2flow.configs.loader import Layer, load_detector
from o2flow.errors import UserError

HEAD = "version = 1\n[beam_pipe]\nradius = 1\nx_over_x0 = 0.001\n"
LAYER = "[[layers]]\nradius = {}\nhalf_length = 30\nx_over_x0 = 0.01\n"
TOY = HEAD + "".join(map(LAYER.format, (2, 4, 8, 16)))


@pytest.mark.parametrize(("name", "layers", "bz"), [("its2", 7, -5), ("ITS3", 7, -5), ("Alice3", 11, 20)])
def test_the_shipped_detectors_load(name, layers, bz):
    detector = load_detector(name)

    assert (len(detector.layers), detector.bz, detector.has_chips) == (layers, bz, name == "its2")
    assert load_detector(detector.name) == detector


def test_its2_has_room_for_the_radii_of_its_staves(pp):
    radius = np.hypot(*pp.timeframes[0].true_positions[:, :2].T)

    for number, layer in enumerate(load_detector().layers):
        assert np.nanmax(np.abs(radius[pp.truth["cluster_layer"] == number] - layer.radius)) < layer.half_thickness


def test_a_file_needs_few_keys_and_may_come_from_windows(tmp_path):
    (tmp_path / "map.npz").touch()
    (tmp_path / "toy.toml").write_text('material_map = "map.npz"\n' + TOY, encoding="utf-8-sig", newline="\r\n")

    detector = load_detector(str(tmp_path / "toy.toml"))

    assert (detector.name, detector.bz, detector.material_map) == ("toy", None, tmp_path / "map.npz")
    assert detector.layers[2] == Layer(8, 0.01, 0.01 * 21.82, half_length=30)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (TOY.replace("version = 1", "version = 2"), "version 2"),
        (TOY.replace("radius = 8", "Raduis = 8"), "layer 2 has the unknown key 'Raduis'. Did you mean radius"),
        (TOY.replace("radius = 8\n", ""), r"missing required field `radius` - at `layers\[2\]`"),
        (TOY.replace("radius = 8", "radius = nan"), r">= 0.05 - at `layers\[2\].radius`"),
        (TOY.replace("radius = 8", 'radius = "8"'), r"got `str` - at `layers\[2\].radius`"),
        (TOY.replace("radius = 8", "radius = true"), r"got `bool` - at `layers\[2\].radius`"),
        (TOY.replace("radius = 8", "radius = 8,5"), r"not valid TOML.*line 14"),
        (TOY.replace("radius = 8", "radius = 3"), "layer 2 .* must lie outside layer 1"),
        (TOY.replace("radius = 8", "radius = 8\nhalf_thickness = 4"), "layer 2 .* must lie outside layer 1"),
        (TOY.replace("radius = 2", "radius = 1"), "layer 0 .* must lie outside beam_pipe"),
        (TOY + "chips = 9", "layer 0 has no chips"),
        (TOY + "chips = 1.5", r"`int`, got `float` - at `layers\[3\].chips`"),
        (TOY + "resolution_y = 5", r"<= 1.0 - at `layers\[3\].resolution_y`"),
        (HEAD + LAYER.format(2) * 3, "3 layers, and a detector has 4 to 12"),
        (HEAD + LAYER.format(2) * 13, "13 layers"),
        (HEAD + "[layers]", r"headed \[\[layers\]\]"),
        ("", "missing required field `beam_pipe`"),
        ("bz = 500\n" + TOY, "<= 50.0 - at `bz`"),
        ("name = 3\n" + TOY, "got `int` - at `name`"),
        ('material_map = "none.npz"\n' + TOY, "material_map .*none.npz is not a file"),
        ("#" * 70_000, "limit is 65,536"),
        ("a = " + "[" * 30_000, "not valid TOML"),
        ("# 5 µm\n" + TOY, "not UTF-8"),
    ],
    ids=lambda text: text[-30:],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, text, cause):
    (tmp_path / "toy.toml").write_text(text, encoding="latin-1")

    with pytest.raises(UserError, match=rf"toy\.toml: .*{cause}"):
        load_detector(tmp_path / "toy.toml")


def test_a_count_may_have_a_decimal_point(tmp_path):
    (tmp_path / "toy.toml").write_text(TOY.replace("half_length", "chips = 9.0\nhalf_length"))

    assert [repr(layer.chips) for layer in load_detector(tmp_path / "toy.toml").layers] == ["9"] * 4


def test_what_is_no_file_is_refused(tmp_path):
    for name, cause in ("alice", "Did you mean alice3"), (tmp_path, "not a regular file"), (tmp_path / "a", "No such"):
        with pytest.raises(UserError, match=cause):
            load_detector(name)


@given(st.integers(0, len(TOY)), st.integers(0, 12), st.text('[]{}=.,"\n-e019 nif', max_size=6))
def test_any_edit_gives_a_sound_detector_or_a_refusal(tmp_path_factory, start, length, text):
    path = tmp_path_factory.getbasetemp() / "edited.toml"
    path.write_text(TOY[:start] + text + TOY[start + length :])

    try:
        detector = load_detector(path)
    except UserError as error:
        assert "edited.toml" in str(error)
    else:
        assert (np.diff([0, detector.beam_pipe.radius, *(layer.radius for layer in detector.layers)]) > 0).all()
