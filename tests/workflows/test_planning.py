"""From a pipe's devices to those that run, with their lanes and threads, on made-up machines."""

import json
from dataclasses import replace

import msgspec
import pytest

from o2flow.devices.barrel import vertexing_specs as vertexing
from o2flow.devices.barrel.specs import gpu_reconstruction
from o2flow.devices.ctf.specs import DECODERS, ctf_reader
from o2flow.devices.ctf.writer_specs import ctf_writer
from o2flow.devices.dpl.specs import OUTPUT_PROXY, TIMEFRAME_WRITER, taking
from o2flow.devices.its.specs import TRACK_WRITER, TRACKER
from o2flow.devices.o2_vocabulary import O2Vocabulary
from o2flow.devices.planning.fitting import Machine
from o2flow.devices.tpc.specs import CLUSTER_WRITER, FLAT_DECODER, FLAT_WRITER
from o2flow.errors import UserError
from o2flow.framework.declaring.merging import check_whole_pipe, configure
from o2flow.framework.declaring.specs import DataSpec, DeviceSpec, conditions_of
from o2flow.framework.declaring.workflow import Stage, Workflow
from o2flow.framework.planning.lanes import check_lanes
from o2flow.framework.planning.plan import Plan
from o2flow.framework.planning.recorded_settings import provenance_of
from o2flow.framework.planning.topology import build_topology
from o2flow.framework.processes.checkpoint import Checkpoint
from o2flow.workflows.reco_pipe import Line, merged

READER = (ctf_reader("ITS", "TPC"), *DECODERS.values())
ITS, TPC = (TRACKER, TRACK_WRITER), (FLAT_DECODER, CLUSTER_WRITER)
ON_GPU = {name: {"gpu-device": "cuda"} for name in (TRACKER.name, FLAT_DECODER.name, "gpu-reconstruction")}
THREADS = "ITSCATrackerParam.nThreads"


@pytest.fixture
def planned(monkeypatch):
    def plan(devices, options=(), keys=(), cores=16, gpus=1, gigabytes=128, **driver):
        monkeypatch.setattr(Machine, "here", lambda: Machine(cores, gigabytes * 10**9, {"cuda": gpus, "hip": 0}))
        driver = {name.replace("_", "-"): value for name, value in driver.items()}
        stage = Stage("pipe", driver, dict(options), (), dict(keys), ())
        workflow = Workflow((*READER, *devices), (stage,), O2Vocabulary())
        return Plan(build_topology(workflow.devices), configure(workflow)).as_run()

    return plan


def lanes(plan):
    return {seat.device: seat.lanes for seat in plan.seats.values() if seat.lanes > 1}


def users(*data_types):
    inputs = tuple(DataSpec(f"input{number}", each, optional=True) for number, each in enumerate(data_types))
    return DeviceSpec("mine", "/mine.py:mine", inputs=inputs)


@pytest.mark.parametrize(
    ("devices", "detectors"),
    [
        ((), ["ITS", "TPC"]),
        (ITS, ["ITS"]),
        ((FLAT_DECODER,), ["TPC"]),
        ((*ITS, *TPC), ["ITS", "TPC"]),
        ((ctf_writer(),), ["ITS", "TPC"]),
        ((ctf_writer("TPC"),), ["TPC"]),
        ((*ITS, taking(TIMEFRAME_WRITER, "recorder", "*")), ["ITS", "TPC"]),
        ((taking(OUTPUT_PROXY, "proxy", "all:ITS"),), ["ITS"]),
        ((users("TPC/TRIGGERWORDS/0"),), ["TPC"]),
        ((users("CTF/SELIRFRAMES/0"),), []),
    ],
)
def test_only_detectors_that_something_takes_are_read_and_decoded(planned, devices, detectors):
    topology = planned(devices).topology

    read = [spec.binding[:3] for spec in topology.device("ctf-reader").outputs if spec.binding.endswith("_words")]
    assert read == detectors
    assert [name for name, decoder in DECODERS.items() if decoder.name in topology.consumers("ctf-reader")] == detectors
    assert any(spec.path.startswith("TPC") for spec in conditions_of(topology.devices)) == ("TPC" in detectors)


@pytest.mark.parametrize("options", [{}, ON_GPU])
@pytest.mark.parametrize("devices", [(), ITS, TPC, (*ITS, *TPC)])
def test_a_small_machine_gets_no_further_process(planned, devices, options):
    assert not lanes(planned(devices, options, cores=2))


def test_entropy_decoders_get_the_lanes_that_the_pace_needs(planned):
    assert lanes(planned(ITS, ON_GPU)) == {"its-entropy-decoder": 6}
    assert lanes(planned(ITS, ON_GPU, cores=8)) == {"its-entropy-decoder": 3}
    assert not lanes(planned((*ITS, *TPC), ON_GPU))
    assert lanes(planned((FLAT_DECODER,), ON_GPU)) == {"tpc-entropy-decoder": 2}
    assert not lanes(planned(TPC))
    assert lanes(planned((users("TPC/COMPCLUSTERSFLAT/0"),))) == {"tpc-entropy-decoder": 4}
    assert not lanes(planned((users("TPC/COMPCLUSTERSFLAT/0"),), gigabytes=6))
    assert lanes(planned((FLAT_WRITER,))) == {"tpc-entropy-decoder": 2}


def test_the_cpus_tracker_gets_all_cores(planned):
    plan = planned(ITS)

    assert (lanes(plan), plan.configuration.key_values) == ({"its-tracker": 4}, {THREADS: "4"})
    assert planned(ITS, {"ctf-reader": {"max-tf": 1}}).configuration.key_values == {THREADS: "16"}
    assert lanes(planned(ITS, timeframes_rate_limit=2)) == {"its-tracker": 2}


def test_each_gpu_gets_a_lane_and_the_credits_to_overlap(planned):
    plan = planned((*ITS, FLAT_DECODER), ON_GPU, gpus=4)
    hosting = planned((gpu_reconstruction(TRACKER, FLAT_DECODER),), ON_GPU, gpus=2)
    named = planned((*ITS, FLAT_DECODER), ON_GPU, {"GPU_proc.deviceNum": "1"}, gpus=4)

    assert plan.lanes(TRACKER.name) == plan.lanes(FLAT_DECODER.name) == 4 and not plan.configuration.key_values
    assert plan.needed_credits("ctf-reader") > 4 * plan.topology.device(FLAT_DECODER.name).holds
    assert plan.shm_limit("ctf-reader") > 320e6 * plan.needed_credits("ctf-reader")
    assert hosting.lanes("gpu-reconstruction") == 2
    assert (named.lanes(TRACKER.name), named.lanes(FLAT_DECODER.name)) == (4, 1)
    assert planned((FLAT_DECODER,), keys={"GPU_global.deviceType": "CUDA"}, gpus=3).lanes(FLAT_DECODER.name) == 3


def test_what_the_user_gives_wins(planned):
    piped, threaded = planned(ITS, pipeline="its-tracker:2"), planned(ITS, keys={THREADS: "3"})
    decoder = planned(ITS, ON_GPU | {"its-entropy-decoder": {"decoder-threads": 5}})

    assert (lanes(piped), piped.configuration.key_values) == ({"its-tracker": 2}, {THREADS: "8"})
    assert (lanes(threaded), threaded.configuration.key_values) == ({}, {THREADS: "3"})
    assert not lanes(decoder) and decoder.configuration.device_options["its-entropy-decoder"]["decoder-threads"] == 5
    assert not lanes(planned(ITS, ON_GPU, gpus=8, pipeline="its-tracker:1,its-entropy-decoder:1"))
    assert not lanes(planned(ITS, ON_GPU, gpus=8, environment="CUDA_VISIBLE_DEVICES=3"))
    assert not lanes(planned(ITS, keys={"ITSCATrackerParam.maxMemory": "3000000000"}))
    assert not lanes(planned((*ITS, replace(users("ITS/TRACKS/0"), name="its-tracker_t1"))))
    assert planned(TPC, shm_segment_size=30 * 10**9).shared_budget == 30 * 10**9
    assert (piped.label("its-tracker_t1"), planned(ITS).label("its-tracker_t1")) == ("its-tracker_t1", "its-tracker")


def test_writers_have_lanes_only_on_request_and_not_with_a_checkpoint(planned):
    devices = (*READER, *ITS)

    check_lanes({"its-track-writer": 4}, devices, keeps_checkpoint=False)
    with pytest.raises(UserError, match="--pipeline its-track-writer:4 does not go with --resume"):
        check_lanes({"its-track-writer": 4}, devices, keeps_checkpoint=True)
    assert lanes(planned(ITS, ON_GPU, cores=64, pipeline="its-track-writer:4"))["its-track-writer"] == 4
    assert "its-track-writer" not in lanes(planned(ITS, ON_GPU, cores=64))


def test_several_writers_share_the_cores_with_decoders_of_one_thread(planned):
    plan = planned(ITS, ON_GPU, pipeline="its-track-writer:3")
    own = planned(ITS, ON_GPU | {"its-track-writer": {"environment": "O2FLOW_CORES=2"}}, pipeline="its-track-writer:3")

    assert lanes(plan) == {"its-entropy-decoder": 9, "its-track-writer": 3}
    assert plan.configuration.device_options["its-entropy-decoder"]["decoder-threads"] == 1
    assert plan.configuration.environment("its-track-writer", 0) == {"O2FLOW_CORES": "6"}
    assert own.configuration.environment("its-track-writer", 0) == {"O2FLOW_CORES": "2"}


def test_what_is_stored_does_not_depend_on_the_machine(planned):
    small, large = (planned((*ITS, *TPC), cores=cores) for cores in (1, 64))
    large = msgspec.convert(json.loads(json.dumps(msgspec.to_builtins(large))), Plan)  # as a device gets it

    assert small.configuration.key_values != large.configuration.key_values
    assert provenance_of(small) == provenance_of(large) == provenance_of(small.declared)
    assert Checkpoint(small)._settings() == Checkpoint(large)._settings()


STAGES = (vertexing.PRIMARY_VERTEXER, vertexing.SECONDARY_VERTEXER, vertexing.AOD_PRODUCER)
PV, SV, AOD = (stage.name for stage in STAGES)


@pytest.mark.parametrize(
    ("options", "driver", "apart"),
    [
        ({}, {}, []),
        (ON_GPU | {SV: {"threads": 8, "gpu-device": "2"}}, {"pipeline": f"{PV}:1"}, []),
        ({SV: {"threads": 8}}, {}, [SV, AOD]),
        (ON_GPU | {AOD: {"gpu-device": "cpu"}}, {}, [AOD]),
        ({AOD: {"environment": "A=1"}}, {}, [AOD]),
        ({}, {"pipeline": f"{PV}:2"}, [PV, SV, AOD]),
    ],
)
def test_the_tracker_hosts_the_stages_that_the_user_has_not_placed(planned, options, driver, apart):
    plan = planned((TRACKER, *STAGES, vertexing.AOD_WRITER), options, **driver)

    assert [
        stage.name for stage in STAGES if stage.name in plan.ids(PV, SV, AOD) or plan.lanes(stage.name) > 1
    ] == apart
    assert plan.topology.producers(vertexing.AOD_WRITER.name) == [AOD if apart else TRACKER.name]


def test_a_hosted_stage_keeps_its_options_and_only_mc_tables_take_the_tracks(planned):
    writer, options = vertexing.AOD_WRITER.name, {PV: {"skip": True}, AOD: {"enable-truncation": 0}}
    plain, simulated = (
        planned((TRACKER, *STAGES, vertexing.AOD_WRITER), options | {writer: each})
        for each in ({}, {"truth": "sample"})
    )
    settings = vertexing.stage_settings([*vertexing.OUTPUTS_OF], plain.configuration.device_options[TRACKER.name], {})

    assert (settings.truncates, settings.primary.least_contributors > 10**6) == (False, True)
    assert plain.topology.taken_outputs(TRACKER.name, [writer]) == [*vertexing.AOD_PRODUCER.outputs]
    assert TRACKER.outputs[0] in simulated.topology.taken_outputs(TRACKER.name, [writer])


@pytest.mark.parametrize("order", [slice(None), slice(None, None, -1)])
def test_a_reader_gives_way_to_the_pipe_and_then_takes_no_option(order):
    lines = [Line("o2flow-its-reco-workflow"), Line("o2flow-aod-producer-workflow", {"input-dir": "old"})][order]
    names = [device.name for device in merged(lines).devices]
    needless = merged([*lines, Line("o2flow-primary-vertexing-workflow", {"max-tf": 1})])

    assert "its-track-reader" not in names and {"primary-vertex-reader", "secondary-vertex-reader"} <= {*names}
    with pytest.raises(UserError, match=r"--max-tf on .* belongs to its-track-reader"):
        check_whole_pipe(needless, configure(needless))
