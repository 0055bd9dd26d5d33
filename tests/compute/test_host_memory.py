import gc
import mmap

import numpy as np

from o2flow.compute.gpu import GpuBackend
from o2flow.compute.host_memory import HostBuffer, map_of, mapped_bytes
from o2flow.messages.arrays import view_payload


def test_a_view_of_a_message_leads_back_to_its_map():
    memory = mmap.mmap(-1, 4096)
    assert map_of(view_payload(memory, 256, "'|u1'", (64,))[8:].view(np.uint32)) is memory
    assert map_of(view_payload(bytes(64), 0, "'|u1'", (64,))) is None
    assert map_of(np.zeros(64)[8:]) is None


def test_a_buffer_keeps_its_map_until_it_is_outgrown():
    room = HostBuffer()
    first = map_of(room.take(1000))
    assert map_of(room.take(10)) is map_of(room.take(1100)) is first
    assert len(room.take(5000)) == 5000
    assert map_of(room.take(10)) is not first


def test_values_pass_through_lent_arrays_and_stand_ins(backend):
    unaligned, target = mapped_bytes(41)[1:].view(np.int32), mapped_bytes(40).view(np.int32)
    unaligned[:] = [0, 0, 1, 1, 1, 2, 2, 3, 3, 3]
    with backend.pool.level():
        lent, result = backend.lend(unaligned), backend.stand_in(target)
        assert lent.address % 4 == 0
        backend.kernels("compute").count_keys(10, lent, backend.zeros(4, np.int32), result)
        backend.download_into(result, target)
    assert sorted(target.tolist()) == [0] * 4 + [1] * 4 + [2] * 2


def test_a_map_is_locked_for_as_long_as_it_lives(gpu):
    backend = GpuBackend(gpu)
    for _ in range(3):  # The next map may get the address of the last, which must have been unlocked.
        values = mapped_bytes(2**20)
        address = values.ctypes.data
        with backend.pool.level():
            backend.download_into(backend.upload(values), values)
        assert backend._runtime.pointerGetAttributes(address).type == 1
        del values
        gc.collect()
        assert backend._runtime.pointerGetAttributes(address).type == 0
