"""The declarations of its-qc: as a device behind the tracker, and alone on a finished file."""

from dataclasses import replace

from o2flow.devices.barrel.data import COLLISIONS, V0S, optional
from o2flow.devices.common.options import OUTPUT_DIR
from o2flow.devices.its.specs import CLUSTERS as ITS_CLUSTERS
from o2flow.devices.its.specs import TRACK_WRITER, TRACKER
from o2flow.devices.tpc.specs import CLUSTERS, TRACKS
from o2flow.framework.declaring.specs import DeviceSpec, OptionSpec

HISTOGRAM_FILE_NAME, NO_FILE = "its-qc.root", "none"

_OPTIONS = (
    OptionSpec("page", "text", f"The HTML page, or {NO_FILE}.", "its-qc.html"),
    OptionSpec(
        "outfile", "text", f"The histograms, or {NO_FILE}.  [default: {HISTOGRAM_FILE_NAME}, unless read from one]"
    ),
    OptionSpec("verdict", "text", f"The verdict and its reasons as a JSON file, or {NO_FILE}.", NO_FILE),
    replace(OUTPUT_DIR, help="The outputs' directory; none is the working one."),
    OptionSpec(
        "truth",
        "text",
        "For efficiency, resolution and pulls: a simulated sample's folder, its truth.npz, or O2's o2sim_Kine.root.",
    ),
    OptionSpec("overlay", "text", "A second run: its histogram file, or its track file, which may be O2's."),
    OptionSpec("label", "text", "The name of this run on the page."),
    OptionSpec("overlay-label", "text", "The name of the second run."),
    OptionSpec("junit", "text", "Also show the stages and checks in this file of the full system test."),
)
_TRACK_BINDINGS = (
    *("tracks", "track_clusters", "track_frames", "vertices", "vertex_frames"),
    *("labels", "frame_flags", "bz", "frame_length", "frame_bias"),
)
_CLUSTER_BINDINGS = {"compact": "compact", "frames": "frames", "labels": "cluster_labels", "first_label": "first_label"}
ITS_INPUTS = (
    *(spec for spec in TRACK_WRITER.inputs if spec.binding in _TRACK_BINDINGS),
    *optional(*(replace(spec, binding=name) for spec in ITS_CLUSTERS if (name := _CLUSTER_BINDINGS.get(spec.binding)))),
    *optional(*COLLISIONS, *V0S),
)
_CONDITIONS = tuple(
    replace(spec, optional=True)
    for spec in TRACKER.conditions
    if spec.binding in ("chips", "dictionary", "mean_vertex", "dead_map", "time_dead_map")
)

ITS_ONLY_QC = DeviceSpec(
    "its-qc",
    "o2flow.devices.qc.its:QcDevice",
    inputs=ITS_INPUTS,
    conditions=_CONDITIONS,
    options=_OPTIONS,
    built_in=("its-qc-without-tpc",),
)
QC = replace(
    ITS_ONLY_QC,
    inputs=optional(*ITS_INPUTS, *TRACKS, *CLUSTERS),  # planning.py leaves those that it needs
    built_in=("its-qc",),
)
INFILE = OptionSpec(
    "infile",
    "text",
    "Take o2flow's or O2's file of ITS or TPC tracks, or a histogram file, in place of the pipe's tracks.",
)
FILE_QC = DeviceSpec(
    "its-qc",
    "o2flow.devices.qc.its:FileQc",
    conditions=tuple(replace(spec, on_demand=True) for spec in _CONDITIONS),
    options=(
        INFILE,
        OptionSpec("tpc-tracks-infile", "text", "With a file of ITS tracks: the TPC's tracks of the same timeframes."),
        OptionSpec(
            "tpc-infile", "text", "With a track file: the run's TPC clusters. o2flow's file of TPC tracks needs none."
        ),
        OptionSpec(
            "its-cluster-infile",
            "text",
            "With a file of ITS tracks: the clusters that it was made from.  [default: o2clus_its.root beside it]",
        ),
        OptionSpec(
            "treename", "text", "With a track file: the name of its tree.  [default: o2sim, or tpcrec for the TPC]"
        ),
        *_OPTIONS,
    ),
    built_in=("its-file-qc",),
)
