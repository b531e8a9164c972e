"""The reductions, and that the simulator and the stand-in catch what they are there to catch."""

import cupy
import numpy as np
import pytest

from fastdl.cuda import _warps
from fastdl.cuda._jit import THREADS, WARPS, kernel
from fastdl.cuda._runtime import cuda
from fastdl.cuda._warps import block_sum, thread_index, warp_max, warp_sum


@kernel("real[:], real[:, :]")
def reductions(values, out):
    room, i = cuda.shared.array(WARPS, values.dtype), thread_index()
    out[0, i], out[1, i] = warp_sum(values[i]), warp_max(values[i])
    out[2, i] = block_sum(values[i], room)
    out[3, i] = block_sum(-values[i], room)


def reductions_are_right():
    values = np.random.default_rng(0).integers(-99, 99, 2 * THREADS).astype(float)
    out = cupy.empty((4, len(values)))
    reductions(2, cupy.asarray(values), out)
    warps, totals = values.reshape(-1, 32), values.reshape(2, -1).sum(axis=1).repeat(THREADS)
    expected = warps.sum(axis=1).repeat(32), warps.max(axis=1).repeat(32), totals, -totals
    return np.array_equal(out.get(), expected)


def test_reductions(both_orders):
    assert reductions_are_right()


@pytest.mark.parametrize("skipped", [0, 1])
def test_a_deleted_barrier_shows(skipped, simulated, both_orders, monkeypatch):
    barrier, calls = cuda.syncthreads, {}

    def every_other():
        calls[thread_index()] = count = calls.get(thread_index(), -1) + 1
        if count % 2 != skipped:
            barrier()

    monkeypatch.setattr(_warps.cuda, "syncthreads", every_other)
    assert not reductions_are_right()


def test_a_divergent_shuffle_is_an_error(simulated):
    @kernel("real[:]")
    def divergent(values):
        if cuda.threadIdx.x < 5:
            warp_sum(values[0])

    with pytest.raises(AssertionError, match="different places"):
        divergent(1, cupy.ones(1))


@pytest.mark.parametrize(
    "mix",
    [
        lambda device, host: device + host,
        lambda device, host: host * device,
        lambda device, host: device @ host,
        lambda device, host: np.asarray(device),
        lambda device, host: cupy.concatenate([device, host]),
        lambda device, host: cupy.sqrt(host),
    ],
)
def test_mixing_host_and_device_is_an_error(mix):
    with pytest.raises(TypeError):
        mix(cupy.ones(3), np.ones(3))
