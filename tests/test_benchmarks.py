"""The pytest-benchmark front end: a smoke test by default, full size with --benchmark-enable."""

import pytest

from benchmarks.workloads import TABLE


@pytest.mark.parametrize("name", TABLE)
def test_workload(name, benchmark):
    assert name.isidentifier()  # asv needs that.
    workload = TABLE[name]
    if not workload.available():
        pytest.skip("this machine lacks the hardware")
    case = workload.build(**(workload.full if benchmark.enabled else workload.small))
    if benchmark.enabled:
        case.run()  # Compile.
    quality = benchmark.extra_info[workload.measure] = float(case.quality(benchmark(case.run)))
    assert benchmark.enabled or quality <= workload.acceptable
