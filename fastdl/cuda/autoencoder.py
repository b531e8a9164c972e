"""The autoencoder on a GPU: the active rows alone where few units fire, else matrix products."""

from typing import Any, NamedTuple, Self

import numpy as np

from fastdl._protocols.autoencoder import Network, Sums, Supports
from fastdl.cuda import _autoencoder_kernels as kernels
from fastdl.cuda._arrays import add_up, asarray, row_blocks, scratch_blocks
from fastdl.cuda._autoencoder_sparse import OWN, SPARSE_PASSES, USAGE
from fastdl.cuda._errors import explained_memory
from fastdl.cuda._jit import WARP, WARPS, blocks_for
from fastdl.cuda._runtime import cupy, sparse

# The share of active units from which four more matrix products cost less than visiting rows.
_DENSE_SHARE = 0.12
# Rows too long for the registers cost this many times as much to visit.
_LONG_ROWS = 5
# Counting the active units makes the host wait, so one count serves so many blocks of rows.
_RECOUNT = 8
# The samples that add to one table in their own dtype, before that is added up in float64.
_RUN = 4096
# The entries of all such tables at a time, which should stay in the GPU's cache.
_TABLE_ENTRIES = 2**22


class _Model(NamedTuple):
    weights: Any
    bias: Any
    squares: Any
    """Each row's squared norm."""
    terms: Any
    padded: Any
    """The weights as the sparse pass takes them."""


class _Tables(NamedTuple):
    """What the kernels add to, in float64."""

    totals: Any
    """The loss and the energy."""
    tallies: Any
    """(2, h): `USAGE` and `OWN`."""
    gradient: Any
    """Without rows if it is not wanted."""


def _model(weights: Any, network: Network) -> _Model:
    numbers = network.relative_bias, network.scale, network.lambda1, network.lambda2
    flags = network.published, network.mirrored, network.output_relu
    terms = asarray(np.array(numbers + flags), weights.dtype)
    (h, n), weights = weights.shape, asarray(weights)
    items = next((each for each in SPARSE_PASSES if n <= each * WARP), 0)
    padded = cupy.zeros((h, (items or -(-n // WARP)) * WARP), weights.dtype)
    padded[:, :n] = weights
    return _Model(weights, asarray(network.bias), (weights * weights).sum(axis=1), terms, padded)


def _gate(samples: Any, hidden: Any, model: _Model) -> Any:
    """See `kernels.gate`. Returns the facts."""
    facts = cupy.empty((len(samples), kernels.N_FACTS), samples.dtype)
    kernels.gate(blocks_for(len(samples), WARPS), samples, hidden, *model[1:4], facts)
    return facts


def _active(samples: Any, hidden: Any, model: _Model) -> tuple[Any, Any, Any]:
    """The lists of the units that fire."""
    counts, atoms = cupy.empty(len(samples), np.int64), cupy.empty(hidden.shape, np.int32)
    blocks = blocks_for(len(samples), WARPS)
    kernels.list_active(blocks, samples, hidden, model.bias, model.terms, counts, atoms)
    return cupy.arange(0, atoms.size, hidden.shape[1], np.int64), counts, atoms.ravel()


def _sparse_pass(samples: Any, lists: Any, model: _Model, residuals: Any, out: _Tables) -> None:
    n_samples, (h, width), dtype = len(samples), model.padded.shape, samples.dtype
    items = width // WARP if width // WARP in SPARSE_PASSES else 0
    step = _RUN * max(1, _TABLE_ENTRIES // (h * width))
    for start in range(0, n_samples, step):
        rows, count = slice(start, start + step), min(step, n_samples - start)
        blocks = scratch_blocks(blocks_for(count, WARPS), 0 if items else WARPS * 2 * width)
        scratch = cupy.empty((0 if items else blocks * WARPS, 2, width), dtype)
        tallies = cupy.zeros((-(-count // _RUN), 2, h), dtype)
        gradient = cupy.zeros((len(tallies), len(out.gradient), width), dtype)
        inputs = samples[rows], lists[0][rows], lists[1][rows], lists[2], model.padded, *model[1:4]
        outputs = residuals[rows], out.totals, tallies, gradient
        SPARSE_PASSES[items](blocks, *inputs, scratch, *outputs)
        add_up(tallies, out.tallies)
        add_up(gradient, out.gradient)


def _dense_pass(
    samples: Any, hidden: Any, model: _Model, residuals: Any, out: _Tables, exact: bool
) -> None:
    (n_samples, h), (weights, bias, _, terms, _), gradient = hidden.shape, model, out.gradient
    facts = _gate(samples, hidden, model)
    errors = asarray(hidden @ weights)
    blocks = blocks_for(n_samples, WARPS)
    kernels.dense_residuals(blocks, samples, errors, terms, facts, residuals, out.totals)
    if len(gradient) and exact:
        of_y = asarray(errors @ weights.T)
    else:
        of_y = cupy.empty((n_samples if len(gradient) else 0, h), hidden.dtype)
    blocks = blocks_for(-(-h // WARP) * -(-n_samples // kernels.STRIP), WARPS)
    kernels.dense_backward(blocks, hidden, bias, terms, facts, of_y, *out.tallies)
    if len(gradient):
        gradient += hidden.T @ errors
        gradient += of_y.T @ samples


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
        out = _Tables(cupy.zeros(2), cupy.zeros((2, h)), cupy.zeros((h * gradient, n)))
        if self._lists is not None:
            _sparse_pass(self._samples, self._lists, model, residuals, out)
            return out
        for index, rows in enumerate(row_blocks(len(self._samples), max(h, n))):
            samples = self._samples[rows]
            hidden = asarray(samples @ model.weights.T)
            if index % _RECOUNT == 0:
                lists = _active(samples, hidden, model)
                cost = 1 if n <= max(SPARSE_PASSES) * WARP else _LONG_ROWS
                dense = cost * int(lists[1].sum()) > _DENSE_SHARE * hidden.size
            elif not dense:
                lists = _active(samples, hidden, model)
            if dense:
                _dense_pass(samples, hidden, model, residuals[rows], out, not network.published)
            else:
                _sparse_pass(samples, lists, model, residuals[rows], out)
        return out

    @explained_memory()
    def sums(self, weights: Any, network: Network, *, gradient: bool = True) -> Sums:
        totals, tallies, table = self._run(
            weights, network, gradient, cupy.empty((0, 0), weights.dtype)
        )
        if gradient:
            table += tallies[OWN][:, None] * weights
        loss, energy = totals.tolist()
        return Sums(loss, energy, tallies[USAGE], table if gradient else None)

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
            hidden = asarray(self._samples[rows] @ model.weights.T)
            _gate(self._samples[rows], hidden, model)
            owners, units = cupy.nonzero(hidden)
            indices.append(units.astype(np.int32))
            values.append(hidden[owners, units])
            sizes.append(cupy.count_nonzero(hidden, axis=1))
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
