"""The autoencoder's loss and gradient, touching only the rows of each sample's active set."""

from typing import Any, NamedTuple, Self

import numpy as np

from fastdl._protocols.autoencoder import Network, Sums, Supports
from fastdl.cpu import _simd as simd
from fastdl.cpu import autoencoder_rows as rows
from fastdl.cpu._aligned import allocate
from fastdl.cpu._blas import gemm
from fastdl.cpu._chunks import add_up, chunk_bounds, launches, read_only
from fastdl.cpu._indirect import Chunked
from fastdl.cpu._jit import blas_scope, inline
from fastdl.cpu.autoencoder_gate import activation, block_rows, encode, fire, padded_bias
from fastdl.cpu.autoencoder_rows import four

# Tables of sums have the samples' dtype, so a launch is kept to 200,000 samples, which leaves
# float32 sums short enough to be accurate. Launches are added in float64.
_MIN_ROW_WORK = 20_000

_NO_SUPPORTS = Supports(np.empty(0, np.int64), np.empty(0, np.int32))


@inline
def _forward(
    table: Any, bias: Any, offset: Any, mirrored: bool, projected: Any, units: Any, y: Any, r: Any
) -> None:
    """Fill in z and a for the active units, and add their output to `r`.

    `projected` is z for all units, or empty if it has not been computed.
    """
    active, z, a = units
    spare = len(table) - 1
    for i in range(0, len(active), 4):
        group = four(active, i)
        if len(projected):
            z[i], z[i + 1], z[i + 2], z[i + 3] = (
                projected[group[0]],
                projected[group[1]],
                projected[group[2]],
                projected[group[3]],
            )
        else:
            z[i], z[i + 1], z[i + 2], z[i + 3] = rows.dot_four(table, group, y)
        for place in range(i, i + 4):
            if active[place] == spare:
                z[place] = 0
            a[place] = activation(z[place], bias[active[place]] + offset, mirrored)
        rows.add_four(table, group, four(a, i), r)


@inline
def _subtract_target(y: Any, scale: Any, output_relu: bool, r: Any, residual: Any) -> Any:
    """Turn the output in `r` into the gradient's r, and return ‖r‖² and y · r.

    The loss's own r goes to `residual`, if that is not empty.
    """
    zero = r.dtype.type(0)
    for f in range(len(residual)):
        residual[f] = (max(r[f], zero) if output_relu else r[f]) - scale * y[f]
    if output_relu:
        square = overlap = zero
        for f in range(len(r)):
            error = max(r[f], zero) - scale * y[f]
            r[f] = zero if r[f] < 0 else error
            square += error * error
            overlap += r[f] * y[f]
        return square, overlap
    squares = overlaps = simd.zeros(r)
    for f in range(0, len(r), simd.lanes(r)):
        target = simd.load(y, f)
        errors = simd.load(r, f) - simd.splat(scale) * target
        simd.store(r, f, errors)
        squares += errors * errors
        overlaps += errors * target
    return simd.total(squares), simd.total(overlaps)


@inline
def _backward(
    table: Any, published: bool, of_z: Any, units: Any, y: Any, r: Any, gradient: Any
) -> None:
    """Add the multiples of r and y to the active rows of the gradient."""
    active, z, a = units
    for i in range(0, len(active), 4):
        group = four(active, i)
        b = of_z * z[i], of_z * z[i + 1], of_z * z[i + 2], of_z * z[i + 3]
        if not published:
            x = rows.dot_four(table, group, r)
            b = b[0] + x[0], b[1] + x[1], b[2] + x[2], b[3] + x[3]
        rows.spread_four(gradient, group, four(a, i), r, b, y)


@inline
def _pass_sample(
    model: Any, flags: Any, offset: Any, projected: Any, scratch: Any, out: Any
) -> Any:
    """Add one sample to the sums, and return twice its loss."""
    table, squares, bias, constants = model
    _, scale, lambda1, lambda2 = four(constants, 0)
    published, mirrored, output_relu = flags
    units, y, r = scratch
    active, z, _ = units
    gradient, tallies, residual = out
    for f in range(0, len(r), simd.lanes(r)):
        simd.store(r, f, simd.zeros(r))
    _forward(table, bias, offset, mirrored, projected, units, y, r)
    square, overlap = _subtract_target(y, scale, output_relu, r, residual)
    size = activity = r.dtype.type(0)
    for i in range(0, len(active), 4):
        j, u = four(active, i), four(z, i)
        size += squares[j[0]] + squares[j[1]] + squares[j[2]] + squares[j[3]]
        activity += u[0] * u[0] + u[1] * u[1] + u[2] * u[2] + u[3] * u[3]
    penalty = lambda1 + lambda2 * activity
    # A row's multiple of itself is summed as a number, and applied once at the end.
    own = penalty + overlap if published else penalty
    for j in active:
        tallies[j, 0] += 1
        tallies[j, 1] += own
    if len(gradient):
        _backward(table, published, lambda2 * size, units, y, r, gradient)
    return square + penalty * size


@inline
def _walk(
    samples: Any, starts: Any, atoms: Any, model: Any, flags: Any, room: Any, out: Any
) -> None:
    table, _, bias, constants = model
    projections, y, r, active, z, a = room
    gradient, tallies, residuals = out
    h, n, gated = len(table) - 1, samples.shape[1], len(starts) == 0
    loss = energy = 0.0
    row = len(projections)
    for i in range(len(samples)):
        square = rows.copy_padded(samples[i], y)
        offset = constants[0] * np.sqrt(square) if constants[0] else constants[0]
        if gated:
            if row == len(projections):
                block, row = samples[i : i + len(projections)], 0
                gemm(1.0, block, False, table[:h, :n], True, 0.0, projections[: len(block), :h])
            projected = projections[row]
            count = fire(projected, h, bias, offset, flags[1], active)
            row += 1
        else:
            projected, count = y[:0], starts[i + 1] - starts[i]
            for place in range(count):
                active[place] = atoms[starts[i] + place]
        for ahead in range(0, n, simd.lanes(y)):
            simd.prefetch(samples, (i + 4, ahead))
        active[count] = active[count + 1] = active[count + 2] = h
        scratch = (active[: (count + 3) & -4], z, a), y, r
        residual = residuals[i] if len(residuals) else y[:0]
        loss += _pass_sample(
            model, flags, offset, projected, scratch, (gradient, tallies, residual)
        )
        energy += square
    tallies[h, 0], tallies[h, 1] = loss / 2, energy


class _Passing(NamedTuple):
    """The samples of one launch. An empty `starts`, gradient or `residuals` turns that part off."""

    samples: Any
    starts: Any
    atoms: Any
    model: Any
    flags: Any
    gradients: Any  # (chunks, h + 1, padded n)
    tallies: Any  # (chunks, h + 1, 2) each atom's usage and own multiple, then loss and energy
    residuals: Any


@Chunked
def _pass(job: _Passing, n_chunks: int, chunk: int) -> int:
    start, stop = chunk_bounds(len(job.samples), n_chunks, chunk)
    table, _, bias, _ = job.model
    dtype, size = table.dtype, len(table) + 3
    block = 0 if len(job.starts) else min(block_rows(bias), stop - start)
    vectors, units = allocate((2, table.shape[1]), dtype), allocate((2, size), dtype)
    projections, active = allocate((block, len(bias)), dtype), allocate((size,), np.int32)
    room = projections, vectors[0], vectors[1], active, units[0], units[1]
    out = job.gradients[chunk], job.tallies[chunk], job.residuals[start:stop]
    rows.clear(out[0])
    samples, starts = job.samples[start:stop], job.starts[start : stop + 1]
    _walk(samples, starts, job.atoms, job.model, job.flags, room, out)
    return 0


class Passes:
    def __init__(
        self, samples: Any, supports: Supports | None = None, *, n_jobs: int | None
    ) -> None:
        self._samples = read_only(samples)
        self._supports = supports
        self._n_jobs = n_jobs

    @np.errstate(over="ignore", invalid="ignore")  # An overflow shows in the result.
    def _run(self, weights: Any, network: Network, gradient: bool, residuals: Any) -> Sums:
        (n_samples, n), dtype, gated = self._samples.shape, weights.dtype, self._supports is None
        starts, atoms = map(read_only, _NO_SUPPORTS if self._supports is None else self._supports)
        table, squares = rows.padded_table(read_only(weights))
        bias = padded_bias(network.bias)
        constants = network.relative_bias, network.scale, network.lambda1, network.lambda2
        flags = network.published, network.mirrored, network.output_relu
        model = table, squares, bias, np.array(constants, dtype)
        # Five operations on each active row, guessing that one unit in twenty will fire.
        n_active = len(weights) / 20 if gated else len(atoms) / n_samples
        row_work = gated * weights.size + 5 * rows.SPARSE_COST * (n_active + 1) * table.shape[1]
        total, tally = None, np.zeros((len(table), 2))
        for part in launches(n_samples, max(row_work, _MIN_ROW_WORK)):
            samples = self._samples[part]
            n_chunks = rows.share_out(len(samples), row_work, table.size)
            partial = rows.empty_tables(n_chunks, len(table) * gradient, n, dtype)
            tallies = np.zeros((n_chunks, len(table), 2))
            inputs = samples, starts[part.start : part.stop + 1], atoms, model, flags
            job = _Passing(*inputs, partial, tallies, residuals[part])
            with blas_scope(gated * len(samples) * weights.size):
                _pass(job, dtype, n_chunks, self._n_jobs)
            tallies = add_up(tallies)
            tally += tallies
            if gradient:
                own = tallies[:, 1].copy()
                total = rows.add_partial(total, partial, own, table, n, self._n_jobs)
        return Sums(float(tally[-1, 0]), float(tally[-1, 1]), tally[:-1, 0], total)

    def sums(self, weights: Any, network: Network, *, gradient: bool = True) -> Sums:
        return self._run(weights, network, gradient, np.empty((0, 0), weights.dtype))

    def residuals(self, weights: Any, network: Network) -> Any:
        residuals = np.empty_like(self._samples)
        self._run(weights, network, False, residuals)
        return residuals

    def encode(self, weights: Any, network: Network) -> Any:
        return encode(self._samples, weights, network, self._n_jobs)

    def batch(self, rows: Any, factor: float) -> Self:
        samples = self._samples.take(rows, axis=0)
        samples *= factor
        supports = None if self._supports is None else self._supports.take(rows)
        return type(self)(samples, supports, n_jobs=self._n_jobs)
