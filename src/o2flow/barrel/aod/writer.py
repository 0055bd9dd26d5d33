"""Writes AO2D.root: a directory for each timeframe, and metaData."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from o2flow.barrel.aod.reader import AodFile
from o2flow.barrel.aod.records import AodEntry
from o2flow.barrel.aod.schema import AOD_FORMAT, EMPTY_TABLES, FRAME_PREFIX, META_DATA, TABLES
from o2flow.barrel.aod.tables import Tables, tables_of
from o2flow.errors import UserError
from o2flow.io.access import reading
from o2flow.io.provenance import VERSION_ONLY, Provenance
from o2flow.io.root.flat_trees import Filled
from o2flow.io.root.writer import RootWriter
from o2flow.version import __version__

# O2Physics takes a file that lacks them for data of Run 2.
_META_DATA = {
    **{"Run": "3", "O2Version": f"o2flow-{__version__}", "ROOTVersion": "6.24.00"},
    **dict.fromkeys(("RecoPassName", "AnchorProduction", "AnchorPassName", "LPMProductionTag"), ""),
}


class AodWriter(RootWriter):
    """`meta_data` replaces or adds texts. The first timeframe fixes whether there are MC tables.

    A directory has the number `first_number`, by default run · 2³² + first orbit, or else the next that is free.
    """

    def __init__(
        self,
        path: str | Path,
        provenance: Provenance = VERSION_ONLY,
        meta_data: Mapping[str, str] = {},
        first_number: int | None = None,
    ) -> None:
        super().__init__(Path(path), AOD_FORMAT, provenance)
        self.meta_data, self._first_number = meta_data, first_number
        self._has_mc: bool | None = None
        self._next_numbers: dict[int, int] = {}  # For each that is taken, where to look on.

    def write(self, entry: AodEntry) -> None:
        """Keeps no reference to it."""
        number = entry.run_number << 32 | entry.first_orbit if self._first_number is None else self._first_number
        self.write_tables(number, tables_of(entry))

    def write_tables(self, wanted_number: int, tables: Tables) -> None:
        has_mc = "O2mcparticle" in tables
        if self._has_mc not in (None, has_mc):
            raise UserError(f"cannot write {self._path}: some of its timeframes have MC tables, and some have none")
        number, self._has_mc = self._free_number(wanted_number), has_mc
        tables = {"O2origin": {"fDataframeID": np.array([number], np.uint64)}, **tables}
        trees = [Filled(TABLES[name], len(next(iter(columns.values()))), columns) for name, columns in tables.items()]
        self.store_trees(f"{FRAME_PREFIX}{number}", trees + [Filled(TABLES[name], 0, {}) for name in EMPTY_TABLES])

    def close(self) -> None:
        try:
            if not self._is_closed:
                self.store_map(META_DATA, {"DataType": "MC" if self._has_mc else "RAW", **_META_DATA, **self.meta_data})
        finally:
            super().close()

    def _free_number(self, wanted: int) -> int:
        number, passed = wanted, []
        while number in self._next_numbers:
            passed.append(number)
            number = self._next_numbers[number]
        self._next_numbers.update(dict.fromkeys([*passed, number], number + 1))
        return number


def merge_aods(parts: Sequence[Path], target: Path, provenance: Provenance) -> None:
    """Of files that AodWriter wrote. Each directory stays one, and a timeframe at a time is in memory."""
    with AodWriter(target, provenance) as writer:
        for part in parts:
            with reading(part), AodFile(part) as file:
                if not file.is_ours:
                    raise UserError(f"cannot merge {part}: o2flow did not write it. O2's o2-aod-merger takes any AO2D")
                if file.frames or not writer.meta_data:  # A file without timeframes does not know its data type.
                    writer.meta_data = file.meta_data
                for frame in file.frames:
                    names = [name for name in file.tables(frame) if name not in ("O2origin", *EMPTY_TABLES)]
                    given = {name: [each.name for each in TABLES[name].columns if not each.constant] for name in names}
                    tables: Tables = {name: file.read(frame, name, branches) for name, branches in given.items()}
                    writer.write_tables(int(frame.removeprefix(FRAME_PREFIX)), tables)
