"""The search for V0s."""

import numpy as np

from o2flow.barrel.records import Collisions, Tracks
from o2flow.barrel.v0.records import V0, V0s
from o2flow.barrel.v0.settings import V0Settings
from o2flow.compute.backend import Backend
from o2flow.compute.memory import Count
from o2flow.configs.detector import Detector


class V0Finder:
    def __init__(self, backend: Backend, settings: V0Settings, detector: Detector, bz: float) -> None:
        self._backend = backend

    def run(self, tracks: Tracks, collisions: Collisions, room: int | None = None) -> V0s:
        """So far it finds none."""
        backend, room = self._backend, room or 1024 + tracks.count.limit // 8
        return V0s(backend.empty_table(room, V0), Count(backend.zeros(1, np.int32), room), backend.zeros(1, np.int32))
