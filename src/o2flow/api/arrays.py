"""Between tables of plain columns and Awkward arrays that behave as vectors.

A column named "state.x" is the field x of the field state.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import awkward
import numpy as np
import vector
from numpy.typing import NDArray

from o2flow.errors import UserError

vector.register_awkward()  # An array that carried these behaviours itself could not be pickled.

Columns = dict[str, NDArray[Any]]
Tables = dict[str, Columns]
Links = Mapping[tuple[str, str], str]  # By table and column: the table whose rows that column names, or -1.

PLACE, MOMENTUM, FOUR_MOMENTUM = "Vector3D", "Momentum3D", "Momentum4D"
_VECTORS = dict.fromkeys(("position", "vertices", "seeding_vertices"), PLACE)
_VECTORS |= dict.fromkeys(("tracks", "v0s", "positive_momentum", "negative_momentum"), MOMENTUM)


def rows_in(columns: Columns) -> int:
    return len(next(iter(columns.values())))


def records(columns: Mapping[str, Any], kind: str | None = None) -> awkward.Array:
    fields: dict[str, Any] = {}
    for name, values in columns.items():
        if "." not in name:
            fields[name] = values
        elif (group := name.partition(".")[0]) not in fields:
            own = {each.partition(".")[2]: columns[each] for each in columns if each.startswith(f"{group}.")}
            fields[group] = records(own, _VECTORS.get(group))
    return awkward.zip(fields, depth_limit=1, with_name=kind)


def columns_of(array: awkward.Array) -> Columns:
    """The inverse of `records`."""
    columns: Columns = {}
    for name in array.fields:
        if array[name].fields:
            columns |= {f"{name}.{inner}": values for inner, values in columns_of(array[name]).items()}
        else:
            columns[name] = awkward.to_numpy(array[name], allow_missing=False)
    return columns


def check_none_missing(tracks: awkward.Array) -> None:
    if any(awkward.any(awkward.is_none(tracks.mass, axis)) for axis in range(tracks.ndim)):
        raise UserError("some of the tracks are None: leave those out with awkward.drop_none")


def picked(array: awkward.Array, rows: NDArray[Any], may_lack: bool = False) -> awkward.Array:
    """Without a copy. If it `may_lack` some, a row of -1 gives None."""
    kind = awkward.contents.IndexedOptionArray if may_lack else awkward.contents.IndexedArray
    return awkward.Array(kind.simplified(awkward.index.Index64(rows), array.layout))


def grouped(array: awkward.Array, owners: NDArray[Any], count: int) -> awkward.Array:
    """A list for each of so many owners. Rows whose owner is -1 are in none."""
    order = np.argsort(owners, kind="stable")[np.count_nonzero(owners < 0) :]
    return awkward.unflatten(picked(array, order), np.bincount(owners[order], minlength=count))


def joined(parts: Iterable[tuple[str, Tables]], links: Links | None = None) -> Tables:
    """Each part comes with the name of its file. The links then count through all."""
    pieces: dict[str, dict[str, list[NDArray[Any]]]] = {}
    before: dict[str, int] = {}
    for tables in alike(parts):
        for table, columns in tables.items():
            for name, values in columns.items():
                if target := links and links.get((table, name)):
                    values = np.where(values < 0, -1, values.astype(np.int64) + before.get(target, 0))
                pieces.setdefault(table, {}).setdefault(name, []).append(values)
        before = {table: before.get(table, 0) + rows_in(columns) for table, columns in tables.items()}
    return {table: {name: np.concatenate(own.pop(name)) for name in list(own)} for table, own in pieces.items()}


def alike(parts: Iterable[tuple[str, Tables]]) -> Iterable[Tables]:
    """Refuses a part whose columns are not those of the first."""
    first: tuple[str, set[str]] | None = None
    for file, tables in parts:
        names = {f"{table}.{name}" for table, columns in tables.items() for name in columns}
        first = first or (file, names)
        if odd := sorted(names ^ first[1]):
            having, lacking = (file, first[0]) if odd[0] in names else (first[0], file)
            what = "MC truth" if any("mc_" in name for name in odd) else odd[0]
            raise UserError(f"the files are of mixed kinds: {having} has {what}, and {lacking} has not")
        yield tables


def without_rows(tables: Tables) -> Tables:
    return {table: {name: values[:0] for name, values in columns.items()} for table, columns in tables.items()}


def by_timeframe(tables: Tables) -> awkward.Array:
    """The first table, "timeframes", has the number of rows in each of the others, under their names."""
    fields: dict[str, Any] = dict(tables["timeframes"])
    for name in list(tables)[1:]:
        kind = FOUR_MOMENTUM if "mass" in tables[name] else _VECTORS.get(name)
        fields[name] = awkward.unflatten(records(tables[name], kind), fields[name])
    return records(fields)


def timeframe_tables(numbers: Mapping[str, Any], **tables: Columns) -> Tables:
    """Of one timeframe, for `by_timeframe`."""
    own = {**numbers, **{name: rows_in(columns) for name, columns in tables.items()}}
    return {"timeframes": {name: np.array([value]) for name, value in own.items()}, **tables}
