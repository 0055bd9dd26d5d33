"""Collisions with their tracks, V0s and truth, from tables that name each other's rows."""

from typing import Any

import awkward
import numpy as np

from o2flow.api.arrays import FOUR_MOMENTUM, MOMENTUM, PLACE, Tables, grouped, picked, records, rows_in
from o2flow.errors import UserError, did_you_mean

LINKS = {
    ("tracks", "collision"): "collisions",
    ("v0s", "collision"): "collisions",
    ("v0s", "positive_index"): "tracks",
    ("v0s", "negative_index"): "tracks",
    ("collisions", "mc_index"): "mc_collisions",
    ("tracks", "mc_index"): "mc_particles",
    ("v0s", "mc_index"): "mc_particles",
    ("mc_particles", "mc_collision"): "mc_collisions",
    ("mc_particles", "mother"): "mc_particles",
}
TABLES = ("collisions", "tracks", "v0s", "mc_collisions", "mc_particles")


def check_table(table: str) -> None:
    if table not in TABLES:
        raise UserError(
            f"the table must be one of {', '.join(TABLES)}, not {table!r}.{did_you_mean(str(table), TABLES)}"
        )


def assembled(tables: Tables, table: str) -> awkward.Array:
    """One of the tables, with all that its rows lead to. No row is copied."""
    made: dict[str, awkward.Array] = {}

    def make(name: str, vector: str, truth: str | None = None, **further: Any) -> None:
        columns = tables[name]
        if truth in made:
            further["mc"] = picked(made[truth], columns["mc_index"], may_lack=True)
        made[name] = records({**columns, "index": np.arange(rows_in(columns)), **further}, vector)

    def lists(name: str, link: str) -> awkward.Array:
        return grouped(made[name], tables[name][link], rows_in(tables[LINKS[name, link]]))

    if "mc_particles" in tables:
        make("mc_particles", FOUR_MOMENTUM)
        make("mc_collisions", PLACE, particles=lists("mc_particles", "mc_collision"))
    make("tracks", FOUR_MOMENTUM, "mc_particles")
    daughters = {side: picked(made["tracks"], tables["v0s"][f"{side}_index"]) for side in ("positive", "negative")}
    make("v0s", MOMENTUM, "mc_particles", **daughters)
    make("collisions", PLACE, "mc_collisions", tracks=lists("tracks", "collision"), v0s=lists("v0s", "collision"))
    if table not in made:
        raise UserError(f"there is no MC truth, and so no table {table}")
    made[table].attrs["tracks_without_collision"] = int(np.count_nonzero(tables["tracks"]["collision"] < 0))
    return made[table]
