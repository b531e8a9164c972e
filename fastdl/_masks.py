"""Samples with missing entries."""

import math
from typing import Any

import numpy as np

from fastdl import _validation as check
from fastdl._backends import Binding
from fastdl._protocols import Array

_CHECK_ENTRIES = 2**18


def bind_masked(
    samples: Any, mask: Any, backend: str | None, n_jobs: int | None, *, lazy: bool = False
) -> tuple[Binding, Array | None]:
    """Bind samples that need be finite only where observed. Returns the backend's mask too."""
    if isinstance(samples, np.ma.MaskedArray):
        if mask is not None:
            raise TypeError("samples is a masked array, so mask must not be given as well")
        samples, mask = samples.data, ~samples.mask if samples.mask.any() else None
    binding = Binding(samples, backend, n_jobs, finite=mask is None, lazy=lazy)
    if mask is None:
        return binding, None
    mask, shape = check.lazy_array(mask, "mask", (1, 2)), (binding.n_samples, binding.n_features)
    if mask.shape not in (shape, shape[1:]):
        raise ValueError(f"mask has shape {mask.shape}, but samples has shape {shape}")
    if not (check.is_dask(mask) and binding.chunks and binding.chunks.remote):
        mask = check.require_flags(check.real_array(mask, "mask", (1, 2)), "mask")
    if binding.chunks:  # Each chunk carries its own part of the mask.
        binding.chunks = binding.chunks.masked(mask)
        if not lazy:
            binding.check_finite("samples, where observed,")
        return binding, None
    module = binding.backend
    observed = module.asarray(np.broadcast_to(mask, shape), bool)
    if not math.isfinite(module.largest_magnitude(binding.samples, binding.n_jobs)):
        step = _CHECK_ENTRIES // shape[1] + 1
        for rows in (slice(start, start + step) for start in range(0, shape[0], step)):
            seen = module.xp.where(observed[rows], binding.samples[rows], 0)
            check.require_finite(module.largest_magnitude(seen), "samples, where observed,")
    return binding, observed
