"""The declarations of its-qc: as a device behind the tracker, and alone on a finished file."""

from dataclasses import replace

from o2flow.devices.common.options import OUTPUT_DIR
from o2flow.devices.its.specs import CLUSTERS as ITS_CLUSTERS
from o2flow.devices.its.specs import TRACK_WRITER
from o2flow.devices.tpc.specs import CLUSTERS
from o2flow.framework.declaring.specs import DeviceSpec, OptionSpec

HISTOGRAM_FILE_NAME, NO_FILE = "its-qc.root", "none"

_OPTIONS = (
    OptionSpec("page", "text", f"The HTML page, or {NO_FILE}.", "its-qc.html"),
    OptionSpec(
        "outfile", "text", f"The histograms, or {NO_FILE}.  [default: {HISTOGRAM_FILE_NAME}, unless read from one]"
    ),
    replace(OUTPUT_DIR, help="The outputs' directory; none is the working one."),
    OptionSpec("truth", "text", "A simulated sample's folder or truth.npz, for efficiency, resolution and pulls."),
    OptionSpec("overlay", "text", "A second run: its histogram file, or its track file, which may be O2's."),
    OptionSpec("label", "text", "The name of this run on the page."),
    OptionSpec("overlay-label", "text", "The name of the second run."),
    OptionSpec("junit", "text", "Also show the stages and checks in this file of the full system test."),
)
_ITS_BINDINGS = ("tracks", "track_clusters", "track_frames", "vertices", "vertex_frames", "labels", "frame_flags")
# The truth finds its way to clusters that were made anew by their places.
_CLUSTER_PLACES = tuple(replace(spec, optional=True) for spec in ITS_CLUSTERS if spec.binding in ("compact", "frames"))

ITS_ONLY_QC = DeviceSpec(
    "its-qc",
    "o2flow.devices.qc.its:QcDevice",
    inputs=(*(spec for spec in TRACK_WRITER.inputs if spec.binding in _ITS_BINDINGS), *_CLUSTER_PLACES),
    options=_OPTIONS,
    built_in=("its-qc-without-tpc",),
)
QC = replace(
    ITS_ONLY_QC,
    inputs=(*ITS_ONLY_QC.inputs, *(replace(spec, optional=True) for spec in CLUSTERS)),
    built_in=("its-qc",),
)
INFILE = OptionSpec(
    "infile", "text", "Take a track file of o2flow or O2, or a histogram file, in place of the pipe's tracks."
)
FILE_QC = DeviceSpec(
    "its-qc",
    "o2flow.devices.qc.its:FileQc",
    options=(
        INFILE,
        OptionSpec("tpc-infile", "text", "With a track file: the decoded TPC clusters of the run."),
        OptionSpec(
            "its-cluster-infile",
            "text",
            "With --truth: the tracks' clusters, if they were made anew.  [default: o2clus_its.root beside the tracks]",
        ),
        OptionSpec("treename", "text", "With a track file: the name of its tree.  [default: o2sim]"),
        *_OPTIONS,
    ),
    built_in=("its-file-qc",),
)
