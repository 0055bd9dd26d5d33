"""For check_root.py: what each file must hold, worked out from the messages that its writer got.

The rules are those of docs/reference/files.md and of O2's classes. They share no code with the writers.
"""

import struct
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from o2flow.ctf.encoded import from_messages
from o2flow.ctf.its import ITS
from o2flow.ctf.tpc import TPC
from o2flow.messages.headers import Timing
from o2flow.simulation.sample import Sample
from o2flow.simulation.timeframes import Timeframe
from o2flow.tpc.clusters import CLUSTER
from o2flow.tpc.codec.compressed import CompressedClusters
from o2flow.tpc.geometry import ROWS, ROWS_PER_SECTOR, SECTORS

Array = NDArray[Any]
Messages = Mapping[str, Array]  # of a timeframe, such as "ITS/TRACKS/0"
Values = dict[str, Any]
Rule = Callable[[Timing, Messages], Values]

_BC_PER_ORBIT = 3564
_PARAMETERS = ("y", "z", "snp", "tgl", "q2pt")
_FLATDATA_ORDER = (0, 1, 2, 7, 8, *range(14, 21), *range(3, 7), *range(9, 14), 21, 22)
_METADATA = """nStreams messageLength nLiterals messageWordSize coderType streamSize probabilityBits opt min max
    literalsPackingOffset literalsPackingWidth nDictWords nDataWords nLiteralWords"""


def prefixed(prefix: str, values: Values) -> Values:
    return {prefix + name: each for name, each in values.items()}


def _fields(records: Array, **names: str) -> Values:
    return {name: records[field] for field, name in names.items()}


def _timing(timing: Timing) -> Values:
    return {"tfCounter": timing.tf_counter, "firstTForbit": timing.first_orbit, "runNumber": timing.run_number}


def _frames(branch: str, frames: Array, bits: Any = None) -> Values:
    """Only O2's class has bits."""
    members = _fields(frames, first="mROFEntry.mFirstEntry", count="mROFEntry.mEntries")
    members |= _fields(frames, orbit="mBCData.orbit", bc="mBCData.bc")
    if bits is not None:
        members |= {"mROFrame": np.arange(len(frames)), "mBits": np.broadcast_to(bits, len(frames))}
    return prefixed(f"{branch}.", members)


def _events(branch: str, records: Array) -> Values:
    members = _fields(records, event="eventRecordID", first_frame="rofRecordID", min_rof="minROF", max_rof="maxROF")
    return prefixed(f"{branch}.", members)


def _flat_labels(firsts: Array, labels: Array) -> bytes:
    return struct.pack("<BBBxII", 1, 4, 8, len(firsts) - 1, len(labels)) + firsts[:-1].tobytes() + labels.tobytes()


def _block(version: int, content: bytes) -> bytes:
    return struct.pack(">IH", 0x40000002 + len(content), version) + content


def _streamed_labels(firsts: Array, labels: Array) -> bytes:
    flat, empty_vector = _flat_labels(firsts, labels), _block(0x4009, struct.pack(">HI", 1, 0))
    return _block(2, 2 * empty_vector + _block(9, struct.pack(">I", len(flat)) + flat))


def _its_clusters(m: Messages, bits: int | None) -> Values:
    return (
        prefixed("ITSClusterComp.", _fields(m["ITS/COMPCLUSTERS/0"], data="mData", chip="mChipID"))
        | {"ITSClusterPatt": m["ITS/PATTERNS/0"]}
        | _frames("ITSClustersROF", m["ITS/CLUSTERSROF/0"], bits)
        | _events("ITSClustersMC2ROF", m["ITS/CLUSTERSMC2ROF/0"])
    )


def cluster_columns(_: Timing, m: Messages) -> Values:
    labels = _streamed_labels(m["ITS/CLUSTERSMCTR/1"], m["ITS/CLUSTERSMCTR/0"])
    return _its_clusters(m, None) | {"ITSClusterMCTruth": labels}


def cluster_classes(_: Timing, m: Messages) -> Values:
    labels = _flat_labels(m["ITS/CLUSTERSMCTR/1"], m["ITS/CLUSTERSMCTR/0"])
    return _its_clusters(m, 0) | {"ITSClusterMCTruth.mStreamerData": labels}


def _label_columns(labels: Array) -> Values:
    parts = {"mcTrack": labels % 2**31, "mcEvent": (labels >> 31) % 2**19, "mcSource": (labels >> 50) % 2**8}
    is_noise = labels >= 2**64 - 2
    parts = {name: np.where(is_noise, -1, part.astype(int)) for name, part in parts.items()}
    return parts | {"mcLabel": labels, "mcFake": labels >> 63}


def _shares_clusters(m: Messages) -> Array:
    return m.get("ITS/TRACKSSHARE/0", np.zeros(len(m["ITS/TRACKS/0"]), bool))


def _in_both_layouts(timing: Timing, m: Messages) -> Values:
    own = {"ITSROF_flags": m["ITS/ROFFLAGS/0"], "ITSTrack_iteration": m["ITS/TRACKS/0"]["iteration"]}
    singles = {"solenoidBz": "TRACKFIELD", "rofLengthInBC": "ROFLENGTH", "rofBiasInBC": "ROFBIAS"}
    return _timing(timing) | own | {branch: m[f"ITS/{message}/0"] for branch, message in singles.items()}


def _with_covariance(rows: Array, *names: str) -> Values:
    return {name: rows[name] for name in names} | {f"cov{n}": each for n, each in enumerate(rows["cov"].T)}


def _states(tracks: Array) -> Values:
    inner, outer = (_with_covariance(tracks[end], "x", "alpha", *_PARAMETERS) for end in ("inner", "outer"))
    snp, tgl = (np.ascontiguousarray(inner[name]) for name in ("snp", "tgl"))
    phi = (inner["alpha"] + np.arcsin(snp)) % np.float32(2 * np.pi)
    momenta = {"pt": 1 / abs(inner["q2pt"]), "eta": np.arcsinh(tgl), "phi": phi}
    return inner | momenta | {f"out{name.capitalize()}": each for name, each in outer.items()}


def _o2_state(rows: Array, particles: Array) -> Values:
    members = {"mP": np.column_stack([rows[name] for name in _PARAMETERS]), "mAbsCharge": 1 + (particles > 6)}
    members |= {"mPID.mID": particles, "mUserField": 0 * particles}
    return members | _fields(rows, x="mX", alpha="mAlpha", cov="mC")


def track_columns(timing: Timing, m: Messages) -> Values:
    tracks, vertices = m["ITS/TRACKS/0"], m["ITS/VERTICES/0"]
    of_tracks = _states(tracks)
    of_tracks |= _fields(tracks, chi2="chi2", frame="rof", next_frame="nextRof", cluster_sizes="clusterSizes")
    of_tracks |= {f"cluster{layer}": each for layer, each in enumerate(m["ITS/TRACKCLSID/0"].T)}
    of_tracks |= _label_columns(m["ITS/TRACKSMCTR/0"]) | {"sharesClusters": _shares_clusters(m)}
    of_tracks["mcLayers"] = m["ITS/TRACKSMCLAYERS/0"]
    of_vertices = _with_covariance(vertices, *"xyz", "contributors") | _label_columns(m["ITS/VERTICESMCTR/0"])
    of_vertices |= {"rof": vertices["frame"], "upc": m["ITS/VERTICESUPC/0"], "mcPurity": m["ITS/VERTICESMCPUR/0"]}
    del of_vertices["mcTrack"]
    frames = _fields(m["ITS/ITSTrackROF/0"], orbit="ITSROF_orbit", bc="ITSROF_bc")
    own = frames | prefixed("ITSTrack_", of_tracks) | prefixed("Vertices_", of_vertices)
    return _in_both_layouts(timing, m) | own | primary_columns(timing, m)


def track_classes(timing: Timing, m: Messages) -> Values:
    tracks, vertices, clusters = m["ITS/TRACKS/0"], m["ITS/VERTICES/0"], m["ITS/TRACKCLSID/0"]
    pions, counts, inward = np.full(len(tracks), 2), (clusters >= 0).sum(axis=1), clusters[:, ::-1]
    of_tracks = _o2_state(tracks["inner"], pions) | prefixed("mParamOut.", _o2_state(tracks["outer"], pions))
    of_tracks |= {
        "mChi2": tracks["chi2"],
        "mClusRef.mData": 16 * (np.cumsum(counts) - counts) + counts,
        "mPattern": (clusters >= 0) @ 2 ** np.arange(7) + (m["ITS/TRACKSMCLAYERS/0"].astype(int) << 16),
        "mClusterSizes": tracks["cluster_sizes"] + 2**28 * tracks["next_frame"] + 2**29 * _shares_clusters(m),
    }
    of_vertices = prefixed("mPos.fCoordinates.", _fields(vertices, x="fX", y="fY", z="fZ"))
    of_vertices |= _fields(vertices, cov="mCov", contributors="mNContributors", frame="mTimeStamp.mTimeStamp")
    of_vertices |= {"mChi2": np.zeros(len(vertices)), "mBits": 2 * m["ITS/VERTICESUPC/0"]}
    return {
        **_in_both_layouts(timing, m),
        **prefixed("ITSTrack.", of_tracks),
        **prefixed("Vertices.", of_vertices),
        **_frames("ITSTracksROF", m["ITS/ITSTrackROF/0"], m["ITS/ROFMODES/0"]),
        **_frames("VerticesROF", m["ITS/VERTICESROF/0"], m["ITS/ROFMODES/0"]),
        **_events("ITSTracksMC2ROF", m["ITS/ITSTrackMC2ROF/0"]),
        "ITSTrackClusIdx": inward[inward >= 0],
        "ITSTrackMCTruth.mLabel": m["ITS/TRACKSMCTR/0"],
        "ITSVertexMCTruth.mLabel": m["ITS/VERTICESMCTR/0"],
        "ITSVertexMCPurity": m["ITS/VERTICESMCPUR/0"],
    }


def _vertex_labels(m: Messages) -> Values:
    links, tracks = m["GLO/PVTX_TRMTC/0"], _label_columns(m["ITS/TRACKSMCTR/0"])
    events = [
        tracks["mcEvent"][(links["vertex"] == n) & (links["flags"] % 2 == 1)] for n in range(len(m["GLO/PVTX/0"]))
    ]
    votes = [np.bincount(each[each >= 0]) for each in events]
    purities = np.array([each.max() / len(voters) for each, voters in zip(votes, events, strict=True)], np.float32)
    return {"mcEvent": np.array([each.argmax() for each in votes]), "mcSource": 0 * purities, "mcPurity": purities}


def primary_columns(timing: Timing, m: Messages) -> Values:
    vertices, links = m["GLO/PVTX/0"], m["GLO/PVTX_TRMTC/0"]
    of_vertices = _with_covariance(vertices, *"xyz", "chi2", "contributors") | _vertex_labels(m)
    of_vertices |= _fields(vertices, time="timeMUS", time_error="timeErrorMUS", frame="rof")
    of_tracks = _fields(links, vertex="collision", flags="collisionFlags", dca_xy="dcaXY", dca_z="dcaZ")
    of_tracks |= _fields(links, pt="ptAtVertex", eta="etaAtVertex", phi="phiAtVertex")
    of_tracks |= {f"dcaCov{n}": each for n, each in enumerate(links["dca_cov"].T)}
    beam = _fields(m["GLO/PVTX_BEAM/0"], x="x", y="y", variance_x="varianceX", variance_y="varianceY")
    own = prefixed("PrimaryVertex_", of_vertices) | prefixed("ITSTrack_", of_tracks) | prefixed("Beam_", beam)
    return _timing(timing) | own


def _ranges(branch: str, counts: Array) -> Values:
    return prefixed(f"{branch}.", {"mFirstEntry": np.cumsum(counts) - counts, "mEntries": counts})


def primary_classes(timing: Timing, m: Messages) -> Values:
    vertices, links, labels = m["GLO/PVTX/0"], m["GLO/PVTX_TRMTC/0"], _vertex_labels(m)
    members = prefixed("mPos.fCoordinates.", _fields(vertices, x="fX", y="fY", z="fZ"))
    members |= _fields(vertices, cov="mCov", chi2="mChi2", contributors="mNContributors")
    members |= prefixed("mTimeStamp.", _fields(vertices, time="mTimeStamp", time_error="mTimeStampError"))
    members |= {name: np.full(len(vertices), value) for name, value in [("mBits", 0), ("mTMAD", -1), ("mZMAD", -1)]}
    for name, side in ("mIRMin", -(3**0.5)), ("mIRMax", 3**0.5):
        crossings = np.rint(40.0789 * (vertices["time"].astype(float) + side * vertices["time_error"])).clip(0)
        orbits, members[f"{name}.bc"] = np.divmod(crossings, _BC_PER_ORBIT)
        members[f"{name}.orbit"] = timing.first_orbit + orbits
    owners = [*range(len(vertices)), -1]
    lists = [np.flatnonzero(links["vertex"] == owner) for owner in owners]
    rows, counts = np.concatenate(lists), np.array(list(map(len, lists)))
    return {
        **primary_columns(timing, m),
        **prefixed("PrimaryVertex.", members),
        **_ranges("PV2TrackRefs", counts),
        "PV2TrackRefs.mVtxID": owners,
        "PV2TrackRefs.mFirstEntrySource": np.cumsum(counts).repeat(26),
        "PVTrackIndices.mRef": rows + 2**30 * (links["flags"] % 4 * (links["vertex"] >= 0))[rows].astype(int),
        "PVMCTruth.mLabel": labels["mcEvent"] + 2**23 * np.rint(255 * labels["mcPurity"]).astype(int),
    }


def v0_columns(timing: Timing, m: Messages) -> Values:
    v0s = m["GLO/V0S/0"]
    own = _with_covariance(v0s, *"xyz", "vertex", "type", "hypotheses", "chi2", "pt", "eta", "phi", "radius")
    own |= _fields(v0s, positive="posTrack", negative="negTrack", fitted_as="fittedAs", decay_length="decayLength")
    own |= _fields(v0s, positive_px="posPx", positive_py="posPy", positive_pz="posPz", mass_k0s="massK0S")
    own |= _fields(v0s, negative_px="negPx", negative_py="negPy", negative_pz="negPz", mass_photon="massPhoton")
    own |= _fields(v0s, mass_lambda="massLambda", mass_antilambda="massAntiLambda", cos_pointing="cosPointing")
    own |= _fields(v0s, pointing_chi2="pointingChi2", daughter_distance="daughterDistance")
    own |= _fields(v0s, armenteros_alpha="armenterosAlpha", armenteros_qt="armenterosQt")
    return _timing(timing) | prefixed("V0_", own)


def v0_classes(timing: Timing, m: Messages) -> Values:
    v0s = m["GLO/V0S/0"]
    counts = np.bincount(v0s["vertex"], minlength=len(m["GLO/PVTX/0"]))
    indices = _fields(v0s, vertex="mVertexID", type="mBits")
    indices["mProngIDs.mRef"] = np.column_stack([v0s["positive"], v0s["negative"]])
    lists = _ranges("PV2V0Refs", counts) | _ranges("PV2CascRefs", 0 * counts) | _ranges("PV23BodyRefs", 0 * counts)
    return v0_columns(timing, m) | prefixed("V0sID.", indices) | lists


def ir_frames(_: Timing, m: Messages) -> Values:
    frames = m["ITS/ITSTrackROF/0"]
    orbits, bcs = np.divmod(frames["bc"] + m["ITS/ROFLENGTH/0"] - 1, _BC_PER_ORBIT)
    ends = {"mMax.orbit": frames["orbit"] + orbits, "mMax.bc": bcs}
    return prefixed("IRFrames.", _fields(frames, orbit="mMin.orbit", bc="mMin.bc", count="info") | ends)


def _native(timing: Timing, m: Messages) -> tuple[Values, Array, Array]:
    message, setup = m["TPC/CLUSTERNATIVE/36"], m["TPC/CLUSTERSETUP/0"]
    values = _timing(timing) | {name: setup[name] for name in ("solenoidBz", "maxTimeBin")}
    return values, message[: 4 * ROWS].view("<u4"), message[4 * ROWS :].view(CLUSTER)


def _native_labels(m: Messages) -> tuple[Array, Array]:
    return m["TPC/CLNATIVEMCFIRST/36"], m["TPC/CLNATIVEMCLBL/36"]


def native_columns(timing: Timing, m: Messages) -> Values:
    values, counts, clusters = _native(timing, m)
    if "TPC/CLNATIVEMCLBL/36" in m:
        firsts, values["TPCClusterLabel_mcLabel"] = _native_labels(m)
        values["TPCCluster_nLabels"] = np.diff(firsts)
    return values | {"TPCRow_count": counts} | {f"TPCCluster_{name}": clusters[name] for name in CLUSTER.names or ()}


def native_classes(timing: Timing, m: Messages) -> Values:
    values, counts, clusters = _native(timing, m)
    ends = np.cumsum(counts)[ROWS_PER_SECTOR - 1 :: ROWS_PER_SECTOR]
    for sector, own in zip(range(SECTORS), np.split(clusters, ends), strict=False):
        message = (counts * (np.arange(ROWS) // ROWS_PER_SECTOR == sector)).tobytes() + own.view(np.uint8).data
        values |= {f"TPCClusterNative_{sector}": message, f"TPCClusterNative_{sector}Size": len(message)}
        if "TPC/CLNATIVEMCLBL/36" in m:
            firsts, labels = _native_labels(m)
            firsts = firsts[ends[sector] - len(own) : ends[sector] + 1]
            flat = _flat_labels(firsts - firsts[0], labels[firsts[0] : firsts[-1]])
            size = len(flat) // 10
            view = {f"part{n + 1}": flat[n * size : (n + 1) * size if n < 9 else None] for n in range(10)}
            values |= prefixed(f"TPCClusterNativeMCTruth_{sector}.", view | {"N1": size, "N2": len(flat) - 9 * size})
    return values | {"nTPCCluster": len(clusters)}


def _tpc_in_both_layouts(timing: Timing, m: Messages) -> Values:
    setup = _fields(m["TPC/TRACKSETUP/0"], bz="solenoidBz", velocity="driftVelocity", offset="timeOffset")
    return _timing(timing) | setup | {"TPCRow_count": m["TPC/ROWCOUNTS/0"], "TPCTrack_legs": m["TPC/TRACKS/0"]["legs"]}


def _by_chamber(dedx: Array, hits: str) -> Values:
    values = {}
    for n, chamber in enumerate(("IROC", "OROC1", "OROC2", "OROC3")):
        values |= {f"dEdxTot{chamber}": dedx["total"][:, n], f"dEdxMax{chamber}": dedx["peak"][:, n]}
        values |= {f"{hits}{chamber}": dedx["clusters"] >> 8 * n & 255}
        values |= {f"{hits}SubThreshold{chamber}": dedx["rows"] >> 8 * n & 255}
    return values


def tpc_track_columns(timing: Timing, m: Messages) -> Values:
    tracks, dedx = m["TPC/TRACKS/0"], m["TPC/TRACKS/0"]["dedx"]
    own = _states(tracks) | _by_chamber(dedx, "nHits") | _label_columns(m["TPC/TRACKSMCLBL/0"])
    own |= _fields(tracks, time0="time0", time_later="deltaTFwd", time_earlier="deltaTBwd", chi2="chi2", sides="sides")
    own |= _fields(tracks, first_cluster="firstCluster", clusters="nClusters", hypothesis="hypothesis")
    own |= {"dEdx": dedx["total"][:, 4], "dEdxMax": dedx["peak"][:, 4]}
    return _tpc_in_both_layouts(timing, m) | prefixed("TPCTrack_", own) | {"TPCTrackCluster_index": m["TPC/CLUSREFS/0"]}


def tpc_track_classes(timing: Timing, m: Messages) -> Values:
    tracks, dedx, counts = m["TPC/TRACKS/0"], m["TPC/TRACKS/0"]["dedx"], m["TPC/ROWCOUNTS/0"]
    references, starts, row_ends = b"", [], np.cumsum(counts)
    for first, count in zip(tracks["first_cluster"], tracks["clusters"], strict=True):
        inward = m["TPC/CLUSREFS/0"][first : first + count][::-1]
        rows = np.searchsorted(row_ends, inward, "right")
        starts.append(len(references) // 4)
        references += (inward - (row_ends - counts)[rows]).astype("<u4").tobytes()
        references += np.concatenate(np.divmod(rows, ROWS_PER_SECTOR)).astype("u1").tobytes() + bytes(count % 2 * 2)
    own, outer = (_o2_state(tracks[end], tracks["hypothesis"]) for end in ("inner", "outer"))
    means = {"dEdxTotTPC": dedx["total"][:, 4], "dEdxMaxTPC": dedx["peak"][:, 4]}
    own |= prefixed("mOuterParam.", outer) | prefixed("mdEdx.", _by_chamber(dedx, "NHits") | means)
    own |= _fields(tracks, time0="mTime0", time_later="mDeltaTFwd", time_earlier="mDeltaTBwd", sides="mFlags")
    own |= _fields(tracks, chi2="mChi2", clusters="mClustersReference.mEntries")
    own["mClustersReference.mFirstEntry"] = starts
    lists = {"ClusRefs": references, "TPCTracksMCTruth.mLabel": m["TPC/TRACKSMCLBL/0"]}
    return _tpc_in_both_layouts(timing, m) | prefixed("TPCTracks.", own) | lists


def triggers(_: Timing, m: Messages) -> Values:
    return prefixed("Triggers.", _fields(m["TPC/TRIGGERWORDS/0"], words="triggerWord.triggerEntries", orbit="orbit"))


def compressed_columns(_: Timing, m: Messages) -> Values:
    return dict(CompressedClusters(m["TPC/COMPCLUSTERS/0"]).members())


def compressed_classes(_: Timing, m: Messages) -> Values:
    compressed = CompressedClusters(m["TPC/COMPCLUSTERS/0"])
    arrays = list(compressed.arrays.values())
    flat = b"".join(arrays[number].tobytes() for number in _FLATDATA_ORDER)
    return prefixed("TPCCompClusters_0.", compressed.header.fields() | {"flatdataSize": len(flat), "flatdata": flat})


def ctf(timing: Timing, m: Messages) -> Values:
    header = dict(zip(("tfCounter", "firstTForbit", "run", "creationTime"), timing, strict=True))
    values = prefixed("CTFHeader.", header | {"detectors.v": 0b11})
    for number, layout in enumerate((ITS, TPC)):
        name = layout.detector
        (encoded,) = from_messages(layout, m[f"{name}/CTFDATA/1"], m[f"{name}/CTFDATA/0"]).parts
        own = {"det.mID": number, "dictTimeStamp": 0, "majorVersion": 1, "minorVersion": 0, **encoded.fields}
        wrapper = prefixed("mHeader.", own) | {"mANSHeader.majorVersion": 1, "mANSHeader.minorVersion": 0}
        wrapper |= prefixed("mMetadata.", dict(zip(_METADATA.split(), np.array(encoded.metadata).T, strict=True)))
        wrapper |= {"mRegistry.nFilledBlocks": len(layout.columns), "mRegistry.size": 0}
        values |= prefixed(f"{name}_wrapper.", wrapper)
        for slot, block in enumerate(encoded.blocks()):
            counters = dict(zip(("nDict", "nData", "nLiterals"), map(len, block.parts()), strict=True))
            values |= prefixed(
                f"{name}_block.{slot}.", counters | {"nStored": len(block.words), "payload": block.words}
            )
    return values


def simulated_digits(timeframe: Timeframe) -> Values:
    assert timeframe.digits and timeframe.digit_labels
    digits = _fields(timeframe.digits.digits, chip="mChipIndex", row="mRow", column="mCol")
    labels = _streamed_labels(timeframe.digit_labels.first, timeframe.digit_labels.labels)
    return prefixed("ITSDigit.", digits) | _frames("ITSDigitROF", timeframe.digits.frames) | {"ITSDigitMCTruth": labels}


def simulated_conditions(sample: Sample) -> dict[str, Values]:
    """By their paths. The entries of a tree follow each other."""
    assert sample.defects
    conditions, hot = sample.conditions, sample.defects.hot_pixels
    topologies = _fields(conditions.dictionary, x="mXCOG", z="mZCOG", variance_x="mErr2X", variance_z="mErr2Z")
    topologies |= _fields(conditions.dictionary, pixels="mNpixels", is_group="mIsGroup")
    return {
        "GLO/Config/GRPMagField": {"bz": conditions.bz},
        "ITS/Config/Geometry": _fields(conditions.chips, to_global="to_global", alpha="alpha"),
        "ITS/Calib/ClusterDictionary": prefixed("mVectorOfIDs.", topologies),
        "ITS/Calib/NoiseMap": {
            "mNoisyPixels@size": np.r_[
                len(conditions.chips), np.bincount(hot["chip"], minlength=len(conditions.chips))
            ],
            "mNoisyPixels.first": 1024 * hot["row"].astype(int) + hot["column"],
        },
        "ITS/Calib/TimeDeadMap": {"mMAP_VERSION": b"4", "mStaticDeadMap": np.flatnonzero(sample.defects.dead)},
        "ITS/Config/AlpideParam": {"roFrameLengthInBC": 198},
        "GLO/Config/GRPLHCIF": {},
        "CTP/Calib/OrbitReset": {"": 1_700_000_000_000_000},
    }
