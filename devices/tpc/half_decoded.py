"""The messages of tpc_specs.LONG_COLUMNS. They pass only between two devices of one run, and so have no version."""

from collections.abc import Callable

import msgpack
import numpy as np

from o2flow.ctf.tpc_on_gpu import DamagedColumn, GpuEntropyDecoder, HalfDecoded
from o2flow.devices.ctf.messages import unreadable
from o2flow.framework.device import Arrays
from o2flow.tpc.codec.compressed import CompressedArrays


def half_decoded_outputs(half: HalfDecoded, origin: str, skips_damaged: bool) -> Arrays:
    description = msgpack.packb((half.description(), origin, skips_damaged))
    return {"long_columns": np.frombuffer(description, np.uint8), "short_columns": half.memory}


def start_half_decoded(
    decoder: GpuEntropyDecoder, inputs: Arrays, use: Callable[[CompressedArrays], Arrays]
) -> Callable[[], Arrays]:
    """Damage is reported as the host's entropy decoder would have."""
    description, origin, skips_damaged = msgpack.unpackb(inputs["long_columns"].data, use_list=False)
    finish = decoder.start(HalfDecoded.described(description, inputs["short_columns"], inputs["words"]), use)

    def finish_or_report() -> Arrays:
        try:
            return finish()
        except DamagedColumn as error:
            raise unreadable(origin, "TPC", error, skips_damaged) from None

    return finish_or_report
