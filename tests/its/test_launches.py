"""Streams and launch sizes reach the kernels, are printed, and change no bit."""

from collections import defaultdict

import pytest
from its_runs import GPU, OPTION_SETS, TRACKER, differences, points_of, run, settings_of, simulated, small_sample

from o2flow.compute.cpu import CpuBackend
from o2flow.compute.launches import LaunchShape
from o2flow.devices.its.tracker_log import log_start
from o2flow.framework.log import log
from o2flow.its.finding.iterations import O2_ITERATIONS, STAGES
from o2flow.its.tracker import open_tracker_backend

FRAMES = TRACKER + "maxFramesPerSlice"
KERNEL_OF_STAGE = dict(
    zip(STAGES, ("find_cells", "list_flagged", "build_roads", "claim_hits", "collect_tracks"), strict=True)
)
# No two stages or iterations are alike, and few sizes are a multiple of a warp.
OWN_SHAPES = {
    (stage, index): LaunchShape(1 + 5 * index + number, 17 + 40 * index + 5 * number)
    for number, stage in enumerate(STAGES)
    for index in range(O2_ITERATIONS)
}
OWN_KEYS = {
    f"{GPU}{size}{stage}[{index}]": value
    for (stage, index), shape in OWN_SHAPES.items()
    for size, value in zip(("nBlocks", "nThreads"), shape[:2], strict=True)
}


class NotingBackend(CpuBackend):
    """Passes for a GPU, and notes the shapes that each kernel is launched with."""

    kind, default_shape = "GPU", LaunchShape(640, 128)

    def __init__(self, streams=3):
        super().__init__()
        self.streams, self.shapes = streams, defaultdict(list)

    def _load(self, folder, library):
        find = super()._load(folder, library)

        def find_noting(signature):
            def launch(items, packed):
                self.shapes[signature.name].append(self._shape)
                find(signature)(items, packed)

            return launch

        return find_noting


@pytest.fixture
def start_lines(monkeypatch):
    def lines_of(keys, backend, host=None):
        lines = []
        for level in "info", "warning":
            monkeypatch.setattr(log, level, lambda text, *values: lines.append(text % values))
        log_start(settings_of(keys), backend, host)
        return "\n".join(lines)

    return lines_of


def on_gpu(gpu, sample, keys, timeframe=None, **how):
    backend = open_tracker_backend(gpu, settings_of(keys))
    assert (backend.kind, backend.streams) == ("GPU", settings_of(keys).streams)
    return run(sample, keys, timeframe, backend=backend, **how)


def test_each_stage_of_each_iteration_gets_its_own_shape():
    backend, keys = NotingBackend(), OWN_KEYS | {TRACKER + "doUPCIteration": 1}
    run(small_sample(), keys, backend=backend)

    indices = [iteration.o2_iteration for iteration in settings_of(keys).iterations]
    assert set(indices) == set(range(O2_ITERATIONS))
    for stage, kernel in KERNEL_OF_STAGE.items():
        assert set(backend.shapes[kernel]) - {LaunchShape()} == {OWN_SHAPES[stage, index] for index in indices}
    of_road_ends, *of_iterations = backend.shapes["build_roads"]
    assert of_road_ends == LaunchShape()
    assert of_iterations == [OWN_SHAPES["FindNeighbours", index] for index in indices]
    assert set(backend.shapes["fit_tracks"]) == {LaunchShape()}


def test_the_plain_keys_override_every_shape():
    backend = NotingBackend()
    run(small_sample(), OWN_KEYS | {GPU + "nBlocks": 20, GPU + "nThreads": 96}, backend=backend)
    launched_on_a_gpu = backend.shapes.keys() - {"copy_bytes", "clear_bytes"}
    assert {shape for name in launched_on_a_gpu for shape in backend.shapes[name]} == {LaunchShape(20, 96)}


def test_the_start_lines_give_streams_and_shapes(start_lines):
    lines = start_lines({GPU + "nThreadsLayerCells[0]": 64, GPU + "nBlocksTracksSeeds[0]": 9}, NotingBackend(7))
    assert "uses 7 stream(s), its own" in lines
    assert "iteration 0: LayerTracklets up to 640 x 128, LayerCells up to 640 x 64, " in lines
    assert "TracksSeeds 9 x 128\n" in lines
    assert lines.count("Blocks x threads in iteration") == len(settings_of({}).iterations)
    assert "no effect" not in lines
    assert "borrowed from the host" in start_lines({}, NotingBackend(), "the host")


def test_the_start_lines_name_keys_for_the_other_kind_of_device(start_lines):
    assert "no effect on a CPU" in start_lines({GPU + "nStreams": 3}, CpuBackend())
    assert "no effect" not in start_lines({TRACKER + "nThreads": 2}, CpuBackend(2))
    assert "nThreads has no effect on a GPU" in start_lines({TRACKER + "nThreads": 2}, NotingBackend())


@pytest.mark.parametrize(
    "controls",
    [
        {GPU + "nStreams": 1},
        {GPU + "nStreams": 7},
        {GPU + "nStreams": 7, FRAMES: 2},
        {GPU + "nStreams": 7, TRACKER + "maxMemory": 40_000_000, FRAMES: 7},
        {GPU + "nBlocks": 20, GPU + "nThreads": 256},
        {GPU + "nBlocks": 7, GPU + "nThreads": 33},
        {GPU + "nBlocks": 1, GPU + "nThreads": 64},
        {GPU + "nBlocks": 5000, GPU + "nThreads": 1},
        OWN_KEYS,
    ],
)
def test_no_control_of_the_gpu_changes_a_bit(gpu, pbpb, controls):
    on_cpu = run(pbpb, {}, beam_type="PbPb")
    assert len(on_cpu[0].tracks) > 1000
    assert not differences(on_gpu(gpu, pbpb, controls, beam_type="PbPb"), on_cpu)


def test_more_threads_than_a_kernel_has_registers_for_are_clamped(gpu):
    with pytest.warns(UserWarning, match=r"has registers for \d+ threads per block, not for 1024"):
        clamped = on_gpu(gpu, small_sample(), {GPU + "nThreads": 1024})
    assert not differences(clamped, run(small_sample(), {}))


@pytest.mark.parametrize("name", OPTION_SETS)
def test_the_gpu_gives_the_cpus_bits_with_every_option(gpu, name):
    keys, sample = OPTION_SETS[name], simulated(events=200, seed=34, late_clusters=0.05, beam_x=0.03)
    on_cpu = run(sample, keys)
    assert len(on_cpu[0].tracks) > 500
    assert not differences(on_gpu(gpu, sample, keys), on_cpu)
    assert not differences(on_gpu(gpu, sample, keys | OWN_KEYS | {GPU + "nStreams": 7, FRAMES: 9}), on_cpu)


@pytest.mark.parametrize("bz", [-5, 0])
def test_the_gpu_gives_the_cpus_bits_for_cosmic_muons(gpu, bz):
    sample, keys = simulated(beam_type="cosmics", events=300, frames=60, seed=42, bz=bz), {"mode": "cosmics"}
    assert not differences(on_gpu(gpu, sample, keys), run(sample, keys))


@pytest.mark.parametrize("keys", [{}, {FRAMES: 3}, {TRACKER + "maxMemory": 900_000}])
def test_the_gpu_gives_the_cpus_bits_for_points(gpu, keys):
    assert not differences(on_gpu(gpu, small_sample(), keys, points_of(small_sample())), run(small_sample(), {}))
