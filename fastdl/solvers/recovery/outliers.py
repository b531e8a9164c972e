"""Keeping a few huge samples from outweighing all the rest.

A sample's zeros do not depend on its length, so shortening it leaves the dictionary as it is.
"""

from typing import Any

import numpy as np

from fastdl._protocols import Array, Backend
from fastdl._protocols.sphere import Passes
from fastdl.solvers.trust_region import draw

# An outlier is this many times larger than all but this share of the nonzero samples.
_FACTOR, _SHARE = 10, 0.02
_PROBE_SAMPLES = 2000
# The shortened copy holds at most so many entries, or so many samples a feature if that is more.
_COPY = 2**24, 200


def tame(
    passes: Passes, backend: Backend, largest: float, rng: np.random.Generator
) -> tuple[Passes, float]:
    """Passes over the samples with any outliers cut to a usual size, and their largest entry."""
    probe = draw(passes, _PROBE_SAMPLES, np.random.default_rng(0))
    # Counting entries is quicker than finding each sample's largest, and usually settles it.
    if int(backend.xp.count_nonzero(abs(probe) >= largest / _FACTOR)) > _SHARE * probe.size:
        return passes, largest
    peaks = _peaks(backend, probe)
    if not peaks.any() or largest / _FACTOR <= _usual(peaks):
        return passes, largest
    n = probe.shape[1]
    samples = draw(passes, max(_COPY[0] // n, _COPY[1] * n), rng)
    usual, peaks = _usual(peaks), _peaks(backend, samples)
    rows = np.flatnonzero(peaks / _FACTOR > usual)
    outliers = backend.asarray(rows)
    samples[outliers] = samples[outliers] / backend.asarray(peaks[rows, None]) * usual
    peaks[rows] = usual
    return passes.over(samples), float(peaks.max())


def _peaks(backend: Backend, samples: Array) -> Any:
    """Each sample's largest magnitude, on the host."""
    return backend.to_host(backend.xp.maximum(samples.max(axis=1), -samples.min(axis=1)))


def _usual(peaks: Any) -> float:
    return float(np.quantile(peaks[peaks > 0], 1 - _SHARE, method="lower"))
