"""Tells a broken worker or GPU from a bad file. A broken one fails fast, and so would take all tasks."""

from collections import Counter
from collections.abc import Collection, Mapping

from o2flow.ops.farm.attempt import Place

_STRIKES_TO_SET_ASIDE = 3


class Blame:
    """A strike is a failure that no file can have caused, or one whose file has then succeeded elsewhere."""

    def __init__(self) -> None:
        self._strikes: Counter[Place] = Counter()
        self.set_aside: set[Place] = set()

    def clear(self, place: Place) -> None:
        del self._strikes[place]

    def strike(self, place: Place) -> bool:
        """Whether this sets it aside."""
        self._strikes[place] += 1
        if place in self.set_aside or self._strikes[place] < _STRIKES_TO_SET_ASIDE:
            return False
        self.set_aside.add(place)
        return True

    def sound_workers(self, gpus_by_worker: Mapping[str, int], avoided: Collection[Place] = ()) -> list[str]:
        """Those with a place that is neither set aside nor avoided."""
        closed = {(place.worker, place.gpu) for place in (*self.set_aside, *avoided)}
        return [
            worker
            for worker, gpus in gpus_by_worker.items()
            if (worker, None) not in closed and any((worker, gpu) not in closed for gpu in range(max(gpus, 1)))
        ]
