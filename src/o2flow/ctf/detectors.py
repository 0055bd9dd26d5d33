"""ALICE's detectors, as CTF files and O2's options name them. Commands import this, so it must not import numpy."""

from collections.abc import Iterable

from o2flow.errors import NotSupportedError, UserError, did_you_mean

# By their bit in a timeframe's header.
DETECTORS = (
    *("ITS", "TPC", "TRD", "TOF", "PHS", "CPV", "EMC", "HMP", "MFT"),
    *("MCH", "MID", "ZDC", "FT0", "FV0", "FDD", "TST", "CTP", "FOC"),
)
DECODED = ("ITS", "TPC")
DETECTORS_BRANCH = "detectors.v"


def detectors_in(mask: int) -> list[str]:
    bits = (bit for bit in range(mask.bit_length()) if mask >> bit & 1)
    return [DETECTORS[bit] if bit < len(DETECTORS) else f"detector {bit}" for bit in bits]


def mask_of(detectors: Iterable[str]) -> int:
    return sum(1 << DETECTORS.index(name) for name in detectors)


def choose_detectors(only: str, skipped: str) -> list[str]:
    """From the texts of --onlyDet and --skipDet."""
    chosen = _parse("--onlyDet", only, DECODED) - _parse("--skipDet", skipped, DETECTORS)
    if lacking := [name for name in DETECTORS if name in chosen and name not in DECODED]:
        raise NotSupportedError(
            f"--onlyDet {','.join(lacking)} is not supported: o2flow decodes {' and '.join(DECODED)}"
        )
    if not chosen:
        raise UserError(f"--onlyDet {only} and --skipDet {skipped} leave neither {' nor '.join(DECODED)}")
    return [name for name in DECODED if name in chosen]


def _parse(option: str, text: str, everything: Iterable[str]) -> set[str]:
    names = set(text.upper().replace(",", " ").split()) - {"NONE"}
    for name in sorted(names - {"ALL", *DETECTORS}):
        raise UserError(f"{option}: {name} is no detector.{did_you_mean(name, DETECTORS)}")
    return names - {"ALL"} | set(everything if "ALL" in names else ())
