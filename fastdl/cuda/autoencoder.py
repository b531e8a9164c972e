"""The autoencoder on a GPU: the active rows alone where few units fire, else matrix products."""

from typing import Any, NamedTuple, Self

import numpy as np

from fastdl._protocols.autoencoder import Network, Sums, Supports
from fastdl.cuda import _autoencoder_kernels as kernels
from fastdl.cuda._arrays import asarray, row_blocks, scratch_blocks
from fastdl.cuda._errors import explained_memory
from fastdl.cuda._jit import WARP, WARPS, blocks_for
from fastdl.cuda._runtime import cupy, sparse

# The share of active units from which four more matrix products cost less than visiting rows.
# It is an estimate from the ratio of a GPU's arithmetic to its cache bandwidth.
_DENSE_SHARE = 0.04


class _Model(NamedTuple):
    weights: Any
    bias: Any
    squares: Any
    """Each row's squared norm."""
    terms: Any


class _Tables(NamedTuple):
    """What the kernels add to, in float64."""

    totals: Any
    """The loss and the energy."""
    usage: Any
    gradient: Any
    """Without rows if it is not wanted."""


def _model(weights: Any, network: Network) -> _Model:
    numbers = network.relative_bias, network.scale, network.lambda1, network.lambda2
    flags = network.published, network.mirrored, network.output_relu
    terms = asarray(np.array(numbers + flags), weights.dtype)
    return _Model(asarray(weights), asarray(network.bias), (weights * weights).sum(axis=1), terms)


def _gate(samples: Any, model: _Model) -> tuple[Any, Any, Any, Any]:
    """The hidden layer (N, h), the facts of each sample, its count of active units, and those."""
    hidden = asarray(samples @ model.weights.T)
    facts = cupy.empty((len(samples), kernels.N_FACTS), samples.dtype)
    counts, atoms = cupy.empty(len(samples), np.int64), cupy.empty(hidden.shape, np.int32)
    blocks = blocks_for(len(samples), WARPS)
    kernels.gate(blocks, samples, hidden, *model[1:], facts, counts, atoms)
    return hidden, facts, counts, atoms


def _sparse_pass(samples: Any, lists: Any, model: _Model, residuals: Any, out: _Tables) -> None:
    n_samples, n = samples.shape
    spills = n > kernels.SHARED_FEATURES
    blocks = scratch_blocks(blocks_for(n_samples, WARPS), spills * WARPS * n)
    scratch = cupy.empty((spills * blocks * WARPS, n), samples.dtype)
    kernels.sparse_pass(blocks, samples, *lists, *model, scratch, residuals, *out)


def _dense_pass(
    samples: Any, hidden: Any, facts: Any, model: _Model, residuals: Any, out: _Tables, exact: bool
) -> None:
    (n_samples, h), (weights, bias, _, terms), gradient = hidden.shape, model, out.gradient
    errors = asarray(hidden @ weights)
    blocks = blocks_for(n_samples, WARPS)
    kernels.dense_residuals(blocks, samples, errors, terms, facts, residuals, out.totals)
    if len(gradient) and exact:
        of_y = asarray(errors @ weights.T)
    else:
        of_y = cupy.empty((n_samples if len(gradient) else 0, h), hidden.dtype)
    own = cupy.zeros(h)
    blocks = blocks_for(-(-h // WARP) * -(-n_samples // kernels.STRIP), WARPS)
    kernels.dense_backward(blocks, hidden, bias, terms, facts, of_y, out.usage, own)
    if len(gradient):
        gradient += hidden.T @ errors
        gradient += of_y.T @ samples
        gradient += own[:, None] * weights


class Passes:
    """See `fastdl._protocols.autoencoder.Passes`."""

    @explained_memory()
    def __init__(
        self, samples: Any, supports: Supports | None = None, *, n_jobs: int | None = None
    ) -> None:
        self._samples = samples
        # Each sample's first place in the atoms, its count, and the atoms.
        self._lists = None
        if supports is not None:
            starts = asarray(supports.starts, np.int64)
            self._lists = starts[:-1], starts[1:] - starts[:-1], asarray(supports.atoms, np.int32)

    def _run(self, weights: Any, network: Network, gradient: bool, residuals: Any) -> _Tables:
        model, (h, n) = _model(weights, network), weights.shape
        out = _Tables(cupy.zeros(2), cupy.zeros(h), cupy.zeros((h * gradient, n)))
        if self._lists is not None:
            _sparse_pass(self._samples, self._lists, model, residuals, out)
            return out
        for rows in row_blocks(len(self._samples), max(h, n)):
            samples = self._samples[rows]
            hidden, facts, counts, atoms = _gate(samples, model)
            if int(counts.sum()) > _DENSE_SHARE * hidden.size:
                exact = not network.published
                _dense_pass(samples, hidden, facts, model, residuals[rows], out, exact)
            else:
                lists = cupy.arange(0, atoms.size, h, np.int64), counts, atoms.ravel()
                _sparse_pass(samples, lists, model, residuals[rows], out)
        return out

    @explained_memory()
    def sums(self, weights: Any, network: Network, *, gradient: bool = True) -> Sums:
        out = self._run(weights, network, gradient, cupy.empty((0, 0), weights.dtype))
        loss, energy = out.totals.tolist()
        return Sums(loss, energy, out.usage, out.gradient if gradient else None)

    @explained_memory()
    def residuals(self, weights: Any, network: Network) -> Any:
        residuals = cupy.empty(self._samples.shape, weights.dtype)
        self._run(weights, network, False, residuals)
        return residuals

    @explained_memory()
    def encode(self, weights: Any, network: Network) -> Any:
        model, (h, n), n_samples = _model(weights, network), weights.shape, len(self._samples)
        values, indices, sizes = [], [], [cupy.zeros(1, np.int64)]
        for rows in row_blocks(n_samples, max(h, n)):
            hidden, _, counts, atoms = _gate(self._samples[rows], model)
            owners, places = cupy.nonzero(cupy.arange(h) < counts[:, None])
            indices.append(atoms[owners, places])
            values.append(hidden[owners, indices[-1]])
            sizes.append(counts)
        indptr = cupy.concatenate(sizes).cumsum()
        if int(indptr[-1]) < 2**31:  # The indices would otherwise be widened too.
            indptr = indptr.astype(np.int32)
        parts = cupy.concatenate(values), cupy.concatenate(indices), indptr
        return sparse.csr_array(parts, (n_samples, h))

    @explained_memory()
    def batch(self, rows: Any, factor: float) -> Self:
        rows = asarray(rows)
        batch = type(self)(self._samples.take(rows, axis=0))
        batch._samples *= factor
        if self._lists is not None:
            starts, counts, atoms = self._lists
            batch._lists = starts[rows], counts[rows], atoms
        return batch
