"""The check of the encoder against the encodings that O2 has decoded, which needs no reference data."""

import runpy
from pathlib import Path

import click
import pytest

from o2flow.simulation import tpc_tracks

check_encoder = runpy.run_path(str(Path(__file__).parents[2] / "scripts/check_tpc_reference.py"))["check_encoder"]


def test_the_encoder_writes_what_o2_has_decoded(tmp_path, capsys):
    check_encoder("cpu", tmp_path)
    assert "All 16 encodings" in capsys.readouterr().out


def test_a_changed_encoder_is_blamed(tmp_path, monkeypatch):
    monkeypatch.setattr("o2flow.tpc.codec.model._GAS_DENSITY", 0.01)
    with pytest.raises(click.ClickException, match=r"the encoder has changed: the input of timeframe 8 \(modes 4"):
        check_encoder("cpu", tmp_path)


def test_a_changed_simulation_is_not_blamed_on_the_encoder(tmp_path, monkeypatch):
    monkeypatch.setattr(tpc_tracks, "_RESOLUTION", 0.2)
    with pytest.raises(click.ClickException, match=r"the simulated input of timeframe 0 .* has changed"):
        check_encoder("cpu", tmp_path)
