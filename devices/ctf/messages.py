"""A detector's CTFDATA messages. As in O2, they are empty for a detector that a stored timeframe lacks."""

import numpy as np

from o2flow.ctf.blocks import EMPTY_BLOCK, WORD
from o2flow.ctf.encoded import Layout, Share, description_of, from_messages
from o2flow.devices.common.inputs import check_layouts
from o2flow.errors import UserError
from o2flow.framework.device import Arrays, Drop


def messages_of(share: Share | None, prefix: str) -> Arrays:
    words, description = (share.words, description_of(share)) if share else (EMPTY_BLOCK.words, np.zeros(0, np.uint8))
    return {f"{prefix}words": words, f"{prefix}description": description}


def share_in(inputs: Arrays, layout: Layout, prefix: str = "") -> Share | None:
    check_layouts(inputs, {f"{prefix}words": WORD, f"{prefix}description": "u1"})
    words, description = inputs.get(f"{prefix}words"), inputs.get(f"{prefix}description")
    if words is None or description is None:
        if words is not description:
            raise UserError(f"it has only one of the two messages {layout.detector}/CTFDATA/0 and 1")
        return None
    return from_messages(layout, description, words) if len(description) or len(words) else None


def unreadable(origin: str, detector: str, cause: Exception, is_skipped: bool) -> Exception:
    return (Drop if is_skipped else UserError)(f"cannot read {origin}: {detector}, {cause}")
