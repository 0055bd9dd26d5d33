"""How many clusters the track model may drop before a timeframe counts as damaged."""

from o2flow.errors import FormatError
from o2flow.tpc.codec.conditions import Conditions
from o2flow.tpc.codec.header import Header
from o2flow.tpc.keys import FIELD_KEY, TIME_KEY

# Rounding on the machine that has encoded recorded data can leave a smaller trace.
TOLERATED_ONE_IN = 10_000


def check_dropped(dropped: int, header: Header, conditions: Conditions) -> None:
    """`conditions` are those that the timeframe was decoded with."""
    if dropped * TOLERATED_ONE_IN <= header.clusters:
        return
    field_origin = "from the data" if header.conditions.bz == conditions.bz else f"from {FIELD_KEY}"
    time_origin = "from the data" if header.conditions.max_time_bin == conditions.max_time_bin else f"from {TIME_KEY}"
    raise FormatError(
        f"the track model drops {dropped:,} of its {header.clusters:,} clusters, more than one in "
        f"{TOLERATED_ONE_IN:,}, so many others are likely wrong. Either the data is damaged, or it was not encoded "
        f"with the field of {conditions.bz:.7g} kG ({field_origin}) and the last time bin {conditions.max_time_bin} "
        f"({time_origin}). To keep the rest as O2 does, give a workflow --allow-dropped-clusters, or TpcCodec "
        "allow_dropped_clusters=True."
    )
