"""A timeframe's primary vertices and V0s in O2's classes, with every branch that O2's readers ask for."""

import numpy as np

from o2flow.barrel.its_tracks import BC_MICROSECONDS
from o2flow.barrel.records import AssociationFlag
from o2flow.io.o2_classes import O2_CLASSES
from o2flow.io.root.vector_reader import Columns
from o2flow.io.root.writer import Vectors
from o2flow.its.files.collections import check_fit
from o2flow.its.frames import BC_PER_ORBIT
from o2flow.its.records import Records
from o2flow.messages.table import Table

# A track's index has its row, its source, which is 0 for the ITS, and then the flags of a contributor and of ambiguity.
_ROW_BITS, _FLAG_SHIFT, _OTHER_SOURCES = 25, 30, 26
# A label has the event, the source, and the purity in 255ths.
_EVENT_BITS, _SOURCE_BITS, _NO_LABEL = 16, 7, 2**32 - 1
_RANGE = "RangeReference<int,int>"
_RANGE_IN_SIGMAS = 3**0.5  # Half the width of an even distribution.


def _vector(class_name: str, rows: int, members: dict[str, object]) -> Vectors:
    return Vectors(f"o2::dataformats::{class_name}", [rows], members, O2_CLASSES)


def _ranges(counts: Records) -> dict[str, object]:
    return {"mFirstEntry": counts.cumsum() - counts, "mEntries": counts}


def primary_vertex_vectors(first_orbit: int, vertices: Columns, associations: Table) -> dict[str, Vectors]:
    """`vertices` are the columns of the file. As in O2, one more list of tracks has those without a vertex."""
    count, owners = len(vertices["x"]), associations["vertex"]
    check_fit("the number of tracks", np.array([len(owners)]), _ROW_BITS)
    groups = np.where(owners < 0, count, owners)
    counts, order = np.bincount(groups, minlength=count + 1), np.argsort(groups, kind="stable")
    flags = np.where(owners < 0, 0, associations["flags"] & (AssociationFlag.CONTRIBUTOR | AssociationFlag.AMBIGUOUS))
    indices = order | flags[order].astype(np.int64) << _FLAG_SHIFT
    lists = _ranges(counts) | {"mVtxID": np.append(np.arange(count), -1)}
    lists["mFirstEntrySource"] = counts.cumsum()[:, None].repeat(_OTHER_SOURCES, axis=1)
    vectors = {
        "PrimaryVertex": _vector("PrimaryVertex", count, _vertex_members(first_orbit, vertices)),
        "PV2TrackRefs": _vector("VtxTrackRef", count + 1, lists),
        "PVTrackIndices": _vector("VtxTrackIndex", len(order), {"mRef": indices}),
    }
    if "mcEvent" in vertices:
        vectors["PVMCTruth"] = Vectors("o2::MCEventLabel", [count], {"mLabel": _labels(vertices)}, O2_CLASSES)
    return vectors


def _vertex_members(first_orbit: int, vertices: Columns) -> dict[str, object]:
    members: dict[str, object] = {
        **{f"mPos.fCoordinates.f{axis.upper()}": vertices[axis] for axis in "xyz"},
        "mCov": np.stack([vertices[f"cov{entry}"] for entry in range(6)], axis=1),
        "mChi2": vertices["chi2"],
        "mNContributors": np.minimum(vertices["contributors"], 2**16 - 1),
        "mTimeStamp.mTimeStamp": vertices["timeMUS"],
        "mTimeStamp.mTimeStampError": vertices["timeErrorMUS"],
        **{"mBits": 0, "mTMAD": -1, "mZMAD": -1},
    }
    for name, side in ("mIRMin", -1), ("mIRMax", 1):
        times = np.maximum(vertices["timeMUS"].astype(float) + side * _RANGE_IN_SIGMAS * vertices["timeErrorMUS"], 0)
        orbits, crossings = np.divmod(np.rint(times / BC_MICROSECONDS).astype(np.int64), BC_PER_ORBIT)
        members |= {f"{name}.orbit": first_orbit + orbits, f"{name}.bc": crossings}
    return members


def _labels(vertices: Columns) -> Records:
    """One whose event or source has no room in O2's label is left unset."""
    event, source = (vertices[name].astype(np.int64) for name in ("mcEvent", "mcSource"))
    weight = np.rint(255 * vertices["mcPurity"]).astype(np.int64)
    fits = (event >= 0) & (event < 2**_EVENT_BITS - 1) & (source < 2**_SOURCE_BITS - 1)
    return np.where(fits, event | (source | weight << _SOURCE_BITS) << _EVENT_BITS, _NO_LABEL)


def v0_vectors(v0s: Table, vertices: int) -> dict[str, Vectors]:
    """As O2 does by default, it lists only the V0s' indices, and leaves the vector of their full tracks empty."""
    daughters = np.stack([v0s["positive"], v0s["negative"]], axis=1)
    check_fit("the row of a V0's daughter", daughters, _ROW_BITS)
    indices = {"mVertexID": v0s["vertex"], "mProngIDs.mRef": daughters, "mBits": v0s["type"]}
    counts = np.bincount(v0s["vertex"], minlength=vertices)
    none = _vector(_RANGE, len(counts), _ranges(0 * counts))
    return {
        "V0sID": _vector("V0Index", len(v0s), indices),
        "V0s": _vector("V0", 0, {}),
        "PV2V0Refs": _vector(_RANGE, len(counts), _ranges(counts)),
        "CascadesID": _vector("CascadeIndex", 0, {}),
        "Cascades": _vector("Cascade", 0, {}),
        "PV2CascRefs": none,
        "Decays3BodyID": _vector("Decay3BodyIndex", 0, {}),
        "Decays3Body": _vector("Decay3Body", 0, {}),
        "PV23BodyRefs": none,
    }
