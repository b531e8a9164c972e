"""The hidden layer: which units fire on a sample, and the sparse codes that makes."""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic
from scipy.sparse import csr_array

from fastdl._protocols.autoencoder import Network
from fastdl.cpu import _simd as simd
from fastdl.cpu._aligned import allocate
from fastdl.cpu._blas import gemm
from fastdl.cpu._chunks import chunk_bounds, chunk_count, read_only
from fastdl.cpu._indirect import Chunked
from fastdl.cpu._jit import blas_scope, inline

_WORD = 64
_MAX_CODE_ENTRIES = 2**23


@intrinsic
def _greater(typing: Any, left: Any, right: Any) -> Any:
    """A bit for each lane in which ``left > right``."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered(">", *args), ir.IntType(left.lanes))
        return builder.zext(bits, ir.IntType(_WORD))

    return types.int64(left, right), generate


def padded_bias(bias: Any) -> Any:
    """The bias, and zeros up to a whole number of words, with room for the spare row."""
    padded = np.zeros((len(bias) // _WORD + 1) * _WORD, bias.dtype)
    padded[: len(bias)] = bias
    return padded


@inline
def block_rows(bias: Any) -> int:
    """For how many samples to compute z at once.

    BLAS repacks the weights for every block, so blocks stay tall even when they outgrow the cache.
    """
    return min(max(2**19 // (len(bias) * bias.itemsize), 96), 256)


@inline
def fire(z: Any, n_atoms: int, bias: Any, offset: Any, mirrored: bool, active: Any) -> int:
    """List the units with z above ``bias + offset`` in `active`, and count them."""
    count = 0
    extra, zero = simd.splat(offset), simd.zeros(z)
    for word in range(0, n_atoms, _WORD):
        bits = 0
        for lane in range(0, _WORD, simd.lanes(z)):
            value = simd.load_first(z, word + lane, n_atoms - word - lane)
            threshold = simd.load(bias, word + lane) + extra
            bits |= _greater(value, threshold) << lane
            if mirrored:
                bits |= _greater(zero - value, threshold) << lane
        if n_atoms - word < _WORD:
            bits &= (1 << (n_atoms - word)) - 1
        while bits:
            active[count] = word + trailing_zeros(bits)
            count += 1
            bits &= bits - 1
    return count


@inline
def activation(z: Any, threshold: Any, mirrored: bool) -> Any:
    return z - (np.sign(z) * threshold if mirrored else threshold)


class _Encoding(NamedTuple):
    """Each chunk packs its codes at the front of its row of `atoms` and of `values`."""

    samples: Any
    layer: Any
    sizes: Any
    atoms: Any
    values: Any


@inline
def _encode_rows(samples: Any, layer: Any, room: Any, sizes: Any, atoms: Any, values: Any) -> None:
    weights, bias, relative_bias, mirrored = layer
    h, used = len(weights), 0
    for first in range(0, len(samples), len(room)):
        block = samples[first : first + len(room)]
        gemm(1.0, block, False, weights, True, 0.0, room[: len(block), :h])
        for i in range(len(block)):
            y, z, square = block[i], room[i], samples.dtype.type(0)
            for f in range(len(y)):
                square += y[f] * y[f]
            offset = relative_bias * np.sqrt(square) if relative_bias else relative_bias
            count = fire(z, h, bias, offset, mirrored, atoms[used:])
            for place in range(used, used + count):
                j = atoms[place]
                values[place] = activation(z[j], bias[j] + offset, mirrored)
            sizes[first + i] = count
            used += count


@Chunked
def _encode(job: _Encoding, n_chunks: int, chunk: int) -> int:
    start, stop = chunk_bounds(len(job.samples), n_chunks, chunk)
    samples, sizes, bias = job.samples[start:stop], job.sizes[start:stop], job.layer[1]
    room = allocate((min(block_rows(bias), max(stop - start, 1)), len(bias)), bias.dtype)
    _encode_rows(samples, job.layer, room, sizes, job.atoms[chunk], job.values[chunk])
    return 0


def encode(samples: Any, weights: Any, network: Network, n_jobs: int | None) -> Any:
    """The codes, made in slices so small that a slice's would fit even if every unit fired."""
    n_samples, h, dtype = len(samples), len(weights), samples.dtype
    step = min(max(_MAX_CODE_ENTRIES // h, 64), n_samples)
    n_chunks = chunk_count(step, weights.size, weights.size // 8 + 1)
    bias = padded_bias(network.bias)
    layer = read_only(weights), bias, dtype.type(network.relative_bias), network.mirrored
    atoms = np.empty((n_chunks, -(-step // n_chunks) * h), np.int32)
    values = np.empty(atoms.shape, dtype)
    sizes = np.empty(n_samples, np.int64)
    pieces = []
    for first in range(0, n_samples, step):
        part, counts = samples[first : first + step], sizes[first : first + step]
        with blas_scope(len(part) * weights.size):
            _encode(_Encoding(part, layer, counts, atoms, values), dtype, n_chunks, n_jobs)
        bounds = len(part) * np.arange(n_chunks + 1) // n_chunks
        for chunk, used in enumerate(np.diff(np.append(0, counts.cumsum())[bounds])):
            pieces.append((values[chunk, :used].copy(), atoms[chunk, :used].copy()))
    data, indices = map(np.concatenate, zip(*pieces, strict=True))
    starts = np.append(0, sizes.cumsum()).astype(np.int32 if len(data) < 2**31 else np.int64)
    return csr_array((data, indices, starts), (n_samples, h))
