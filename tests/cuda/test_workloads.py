"""The GPU workloads at their small size, and that their CuPy peers give the same answers."""

import pytest

from benchmarks.workloads import cuda, cuda_coding

WORKLOADS = cuda.WORKLOADS + cuda_coding.WORKLOADS


@pytest.mark.parametrize("workload", WORKLOADS, ids=lambda workload: workload.name)
def test_workload(workload):
    assert workload.available()
    case = workload.build(**workload.small)
    peers = [prepare() for name, prepare in case.peers.items() if name.startswith("CuPy")]
    for call in (case.run, *peers):
        assert case.quality(call()) <= workload.acceptable
