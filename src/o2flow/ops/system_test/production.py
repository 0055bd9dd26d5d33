"""The options and keys that ALICE's production gives these commands, by O2's dpl-workflow.sh and O2DPG's scripts."""

_TRACKER, _VERTEXER, _CLUSTERER = "ITSCATrackerParam.", "ITSVertexerParam.", "ITSClustererParam."
_LAYERS = range(7)

OPTIONS_FOR_ALL = (
    "--session default --severity info --shm-segment-id 0 --early-forward-policy noraw --monitoring-backend no-op:// "
    "--fairmq-rate-logging 0 --timeframes-rate-limit-ipcid 0"
)
_CODER = "--ans-version 1.0 --ctf-dict none"
ITS_ENCODER = f"{_CODER} --mem-factor 1.5 --pipeline its-entropy-encoder:1"
TPC_ENCODER = (
    f"{_CODER} --mem-factor 1. --input-type compressed-clusters-flat --output-type encoded-clusters,disable-writer "
    "--pipeline tpc-entropy-encoder:1"
)
CTF_WRITER = "--report-data-size-interval 1 --output-type ctf --meta-output-dir /dev/null"
CTF_READER = f"{_CODER} --loop 0 --allow-missing-detectors --pipeline tpc-entropy-decoder:1"
ITS_RECO = {
    "sync": "--trackerCA --tracking-mode sync --select-with-triggers phys",
    "async": "--trackerCA --tracking-mode async --digits-from-upstream",
}
_PIPED = "--disable-root-input --disable-root-output --vertexing-sources ITS"
VERTEXING = {
    "o2flow-primary-vertexing-workflow": f"{_PIPED} --vertex-track-matching-sources ITS --pipeline primary-vertexing:1",
    "o2flow-secondary-vertexing-workflow": f"{_PIPED} --disable-strangeness-tracker --threads 1",
}
AOD = "--info-sources ITS --disable-root-input --aod-writer-keep dangling --disable-strangeness-tracker"
_GPU_RECO = "--gpu-reconstruction '--severity info' --pipeline gpu-reconstruction:1,gpu-reconstruction-prepare:1"
GPU_RECO = {  # production's synchronous input is zsraw
    "sync": f"{_GPU_RECO} --input-type=clusters --output-type tracks,clusters,compressed-clusters-ctf",
    "async": f"{_GPU_RECO} --input-type=compressed-clusters-flat --output-type tracks,clusters",
}
TPC_WRITERS = {"sync": "tracks", "async": "clusters,tracks,send-clusters-per-sector"}
GPU_RECO_KEYS = (
    "GPU_proc.debugLevel=0",
    "GPU_proc.tpcInputWithClusterRejection=1",
    "GPU_rec_tpc.clustersShiftTimebins=0",
    "GPU_rec_tpc.trackletMaxSharedFraction=0.3",
    "trackTuneParams.sourceLevelTPC=true",
)


def its_keys(mode: str, beam_type: str) -> list[str]:
    """But for the cut on multiplicity of the synchronous Pb-Pb pass, which leaves too few frames to judge."""
    keys = [f"{_TRACKER}sysErr{axis}2[{layer}]=100e-8" for layer in _LAYERS for axis in "YZ"]
    if beam_type == "pp":
        keys += [_VERTEXER + cut for cut in ("phiCut=0.5", "clusterContributorsCut=3", "tanLambdaCut=0.2")]
    if mode == "sync":  # it neither masks nor squashes, so the repeats reach its tracker and the CTF
        return [*keys, f"{_CLUSTERER}maxBCDiffToMaskBias=-1", f"{_TRACKER}trackletsPerClusterLimit=-1"]
    keys += [f"{_CLUSTERER}maxBCDiffToMaskBias=-10", f"{_CLUSTERER}maxBCDiffToSquashBias=10"]
    if beam_type == "pp":
        keys += [f"{_TRACKER}startLayerMask[{iteration}]=127" for iteration in range(3)]
        keys += [f"{_TRACKER}minPtIterLgt[{n}]={pt}" for n, pt in enumerate([0.05] * 9 + [0.09, 0.167, 0.125])]
        keys += [f"{_TRACKER}addTimeError[{layer}]=30" for layer in _LAYERS]
        return [*keys, f"{_VERTEXER}seedMemberRadiusTime=1"]
    keys += [_VERTEXER + key for key in ("lowMultBeamDistCut=0", "nIterations=2")]
    keys += [_TRACKER + key for key in ("nROFsPerIterations=12", "perPrimaryVertexProcessing=true")]
    return [*keys, f"{_TRACKER}doUPCIteration=true", f"{_TRACKER}dropTFUponFailure=true"]
