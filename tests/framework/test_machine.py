"""What a run may use of the machine, from a made-up /proc, /sys and /dev."""

import os

import pytest

from o2flow import machine
from o2flow.errors import UserError


@pytest.fixture
def having(tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "_ROOT", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    monkeypatch.setattr(os, "sysconf", lambda _: 2**20)
    for name in (machine.CORES_VARIABLE, "CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"):
        monkeypatch.delenv(name, raising=False)

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    return write


def test_without_control_groups_it_has_its_affinity_and_all_memory(having):
    assert (machine.all_cores(), machine.memory_bytes()) == (64, 2**40)


def test_the_tightest_group_above_the_process_counts(having):
    groups = {"job/step/cpu.max": "max 100000", "job/cpu.max": "750000 100000", "cpu.max": "1200000 100000"}
    groups |= {"job/step/memory.max": 3000, "job/memory.max": "max"}
    having({"proc/self/cgroup": "0::/job/step"} | {f"sys/fs/cgroup/{name}": text for name, text in groups.items()})

    assert (machine.all_cores(), machine.memory_bytes()) == (8, 3000)


@pytest.mark.parametrize(("quota", "cores"), [(400_000, 4), (10_000, 1), (-1, 64)])
def test_a_container_with_groups_of_version_1_has_them_at_the_top(having, quota, cores):
    groups = {"cpu,cpuacct/cpu.cfs_quota_us": quota, "cpu,cpuacct/cpu.cfs_period_us": 100_000}
    groups |= {"memory/memory.limit_in_bytes": 5000}
    having({"proc/self/cgroup": "5:memory:/docker/a\n4:cpu,cpuacct:/docker/a\n3:cpuset:/"})
    having({f"sys/fs/cgroup/{name}": text for name, text in groups.items()})

    assert (machine.all_cores(), machine.memory_bytes()) == (cores, 5000)


@pytest.mark.parametrize(("text", "cores"), [("16", 16), (" 16\r", 16), ("100", 64), ("", 64)])
def test_a_part_of_the_cores_comes_with_that_part_of_the_memory(having, monkeypatch, text, cores):
    monkeypatch.setenv(machine.CORES_VARIABLE, text)

    assert (machine.all_cores(), machine.memory_bytes()) == (cores, 2**40 * cores // 64)


@pytest.mark.parametrize("text", ["0", "-2", "1.5", "all"])
def test_a_bad_number_of_cores_is_named(having, monkeypatch, text):
    monkeypatch.setenv(machine.CORES_VARIABLE, text)

    with pytest.raises(UserError, match=f"O2FLOW_CORES must be a whole number above 0, not '{text}'"):
        machine.all_cores()


@pytest.mark.parametrize(
    ("visible", "count"), [(None, 3), ("", 0), ("2", 1), ("GPU-ab-12,GPU-cd-34", 2), ("0,-1,1", 1), ("0,1,2,3", 3)]
)
def test_gpus_are_counted_by_their_files_and_the_users_choice(having, monkeypatch, visible, count):
    having(dict.fromkeys(("dev/nvidia0", "dev/nvidia1", "dev/nvidia10", "dev/nvidiactl", "dev/nvidia-uvm"), ""))
    for number, vendor in enumerate(("0x8086", "0x1002"), 128):
        having({f"dev/dri/renderD{number}": "", f"sys/class/drm/renderD{number}/device/vendor": vendor})
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)

    assert (machine.count_visible_gpus("cuda"), machine.count_visible_gpus("hip")) == (count, min(count, 1))
