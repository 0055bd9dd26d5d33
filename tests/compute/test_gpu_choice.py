import pytest

from o2flow.compute.gpu import GpuChoice
from o2flow.errors import UserError
from o2flow.tpc.settings import make_settings


@pytest.mark.parametrize(("gpus", "taken"), [(1, [0, 0, 0]), (2, [0, 1, 0]), (8, [0, 1, 2])])
def test_lanes_take_the_gpus_in_turn(gpus, taken):
    assert [GpuChoice(lane).among(gpus) for lane in range(3)] == taken


def test_a_named_gpu_serves_every_lane_and_must_exist():
    numbers = [make_settings("cuda", {"GPU_proc.deviceNum": text}).gpu_number for text in ("-2", "-1", "3")]
    assert [GpuChoice(1, number).among(4) for number in numbers] == [1, 1, 3]
    with pytest.raises(UserError, match="GPU 3 was asked for, but the visible ones are numbered 0 to 1"):
        GpuChoice(0, 3).among(2)
