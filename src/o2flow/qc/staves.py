"""How the ITS's chips are numbered, and what ALICE calls its staves."""

import numpy as np

LAYERS, INNER_LAYERS = 7, 3
STAVES = (12, 16, 20, 24, 30, 42, 48)
CHIPS_PER_STAVE = (9, 9, 9, 112, 112, 196, 196)
CHIPS_PER_MODULE = 14  # outside the inner layers, where a stave has two halves of such modules

FIRST_STAVES = np.cumsum([0, *STAVES])
FIRST_CHIPS = np.cumsum([0, *np.multiply(STAVES, CHIPS_PER_STAVE)])
LAYER_OF_STAVE = np.repeat(np.arange(LAYERS), STAVES)
STAVE_OF_CHIP = np.repeat(np.arange(FIRST_STAVES[-1]), np.repeat(CHIPS_PER_STAVE, STAVES))


def stave_name(layer: int, stave: int) -> str:
    return f"L{layer}_{stave:02}"


def chip_name(layer: int, stave: int, chip: int) -> str:
    """With its number in the stave, and in the whole detector."""
    return f"{stave_name(layer, stave)} chip {chip} (ID {FIRST_CHIPS[layer] + stave * CHIPS_PER_STAVE[layer] + chip})"
