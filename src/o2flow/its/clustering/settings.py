"""What steers the clusterer: O2's ITSClustererParam, from keys, else from the conditions, else by default."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from o2flow.configs.keys import Keys
from o2flow.errors import UserError, did_you_mean
from o2flow.its.settings import BC_PER_ORBIT, CLUSTERER, readout_keys

LAYERS = 7
MICROSECONDS_PER_BC = 1 / 40.079

_MASK, _SQUASH = "maxBCDiffToMaskBias", "maxBCDiffToSquashBias"
_LAYER_SQUASH = [f"{_SQUASH}Layer[{layer}]" for layer in range(LAYERS)]
_BIAS_RANGE = (-(2**31), 16 * BC_PER_ORBIT)
# By member: its default, and its range.
_MEMBERS: dict[str, tuple[float, float, float]] = {
    "maxRowColDiffToMask": (1, 0, 16),
    _MASK: (10, *_BIAS_RANGE),
    _SQUASH: (-10, *_BIAS_RANGE),
    **dict.fromkeys(_LAYER_SQUASH, (0, *_BIAS_RANGE)),
    "maxSOTMUS": (8, -1e9, 1000),
    "dropHugeClusters": (0, 0, 1),
}
SQUASHING = {CLUSTERER + _MASK: "-10", CLUSTERER + _SQUASH: "10"}  # Production's keys.
_KEYS = tuple(CLUSTERER + name for name in _MEMBERS)


@dataclass(frozen=True)
class ClustererSettings:
    """A bias is in bunch crossings, and counts on top of a frame's length."""

    distance: int  # Pixels are near if their rows and columns differ by at most this.
    mask_bias: int  # Masking is on if it is positive.
    squash_bias: int  # Squashing is on if it is positive.
    layer_squash_biases: tuple[int, ...]  # For staggered layers; 0 stands for the common one.
    time_over_threshold: float  # The longest, in µs.
    drops_huge_clusters: bool

    def squash_bias_of(self, layer: int | None) -> int:
        return (0 if layer is None else self.layer_squash_biases[layer]) or self.squash_bias

    def squash_depth(self, frame_length: int, layer: int | None = None) -> int:
        """How many later frames a frame takes pixels from."""
        if self.squash_bias_of(layer) <= 0 or self.time_over_threshold <= 0:
            return 0
        return 2 + int(self.time_over_threshold / (frame_length * MICROSECONDS_PER_BC))

    def __str__(self) -> str:
        near = f"pixels within {self.distance} row(s) and column(s)"
        if any(self.squash_depth(1, layer) for layer in (None, *range(LAYERS))):
            return f"squashes {near} that stay fired for up to {self.time_over_threshold:g} µs"
        return f"masks {near} of those in the frame before" if self.mask_bias > 0 else "neither masks nor squashes"


PLAIN = ClustererSettings(1, _BIAS_RANGE[0], 0, (0,) * LAYERS, 0, False)  # Every frame by itself.


def clusterer_settings(key_values: Mapping[str, str], stored: Mapping[str, Any] | None = None) -> ClustererSettings:
    """`stored` has the members of the conditions' object. Keys of other groups are left alone."""
    stored = dict(stored or {})
    stored |= dict(zip(_LAYER_SQUASH, stored.get(f"{_SQUASH}Layer", ()), strict=False))
    given = {key: text for key, text in key_values.items() if key.startswith(CLUSTERER)}
    for key in given.keys() - set(_KEYS):
        raise UserError(f"Inexistant ConfigurableParam key: {key}.{did_you_mean(key, _KEYS)}")
    keys = Keys({CLUSTERER + name: str(float(stored[name])) for name in _MEMBERS if name in stored} | given)

    def whole(name: str) -> int:
        default, low, high = map(int, _MEMBERS[name])
        return keys.integer(CLUSTERER + name, default, low, high)

    if whole(_MASK) > 0 and whole(_SQUASH) > 0:
        raise UserError(
            f"{CLUSTERER}{_MASK} is {whole(_MASK)} and {_SQUASH} is {whole(_SQUASH)}, but masking and squashing "
            f"exclude each other. To squash, also set {CLUSTERER}{_MASK}=-10"
        )
    return ClustererSettings(
        distance=whole("maxRowColDiffToMask"),
        mask_bias=whole(_MASK),
        squash_bias=whole(_SQUASH),
        layer_squash_biases=tuple(map(whole, _LAYER_SQUASH)),
        time_over_threshold=keys.number(CLUSTERER + "maxSOTMUS", *_MEMBERS["maxSOTMUS"]),
        drops_huge_clusters=keys.flag(CLUSTERER + "dropHugeClusters"),
    )


def check_keys(key_values: Mapping[str, str]) -> tuple[str, ...]:
    """Before the conditions are known, which may switch masking off. Returns the keys without meaning."""
    clusterer_settings(key_values, {_MASK: 0})
    keys = Keys({key: text for key, text in key_values.items() if not key.startswith(CLUSTERER)})
    readout_keys(keys)
    return keys.check_unread("its_keys")
