"""The vector and BLAS building blocks of the CPU kernels."""

import numba
import numpy as np
import pytest

from fastdl import cpu
from fastdl.cpu import _simd as simd
from fastdl.cpu._blas import gemm
from fastdl.cpu._chunks import chunk_bounds, launches, sum_over
from fastdl.cpu._indirect import Chunked
from tests.support import TOLERANCE, assert_close


@numba.njit(boundscheck=True)
def square_and_sum(rows, out, n):
    width = simd.lanes(rows)
    sums = simd.zeros(rows)
    simd.prefetch(rows, (5, 0))
    for j in range(0, n - n % width, width):
        x = simd.load(rows, (1, j))
        simd.store(out, j, x * x)
        sums += x
    x = simd.load_first(rows, (1, n - n % width), n % width)
    simd.store_first(out, n - n % width, x * x, n % width)
    return simd.total(sums - x * simd.splat(rows.dtype.type(-1)))


@pytest.mark.parametrize("n", [1, 7, 16, 37])
def test_vectors_cover_a_ragged_row_and_nothing_past_it(n, dtype):
    rows = np.arange(2 * n, dtype=dtype).reshape(2, n)
    out = np.full(n + 1, -1, dtype)
    assert square_and_sum(rows, out, n) == rows[1].sum()
    np.testing.assert_array_equal(out, [*rows[1] ** 2, -1])
    with pytest.raises(IndexError):
        square_and_sum(rows, out, n + 1)


@numba.njit
def call_gemm(a, transpose_a, b, transpose_b, out):
    gemm(2.0, a, transpose_a, b, transpose_b, 1.0, out)


@pytest.mark.parametrize("transpose_a", [False, True])
@pytest.mark.parametrize("transpose_b", [False, True])
def test_gemm_adds_into_views(transpose_a, transpose_b, dtype, rng):
    a, b, out = rng.standard_normal((3, 9, 9)).astype(dtype)
    a = a[:4, :3] if transpose_a else a[:3, :4]
    b = b[:5, :4] if transpose_b else b[:4, :5]
    expected = out.copy()
    expected[:3, :5] += 2 * (a.T if transpose_a else a) @ (b.T if transpose_b else b)
    call_gemm(a, transpose_a, b, transpose_b, out[:3, :5])
    assert_close(out, expected, TOLERANCE[dtype])


@Chunked
def column_sums(launch, n_chunks, chunk):
    start, stop = chunk_bounds(len(launch.samples), n_chunks, chunk)
    for i in range(start, stop):
        for j in range(launch.samples.shape[1]):
            launch.sums[chunk, j] += launch.samples[i, j]
    return 0


@pytest.mark.parametrize("row_work", [1, 1e3, 1e7])
def test_sums_count_every_row_once_on_any_number_of_threads(row_work, rng):
    samples = rng.standard_normal((1001, 3))
    one, many = (
        sum_over(column_sums, None, samples, (), (3,), row_work, n_jobs) for n_jobs in (1, None)
    )
    np.testing.assert_array_equal(one, many)
    assert_close(one, samples.sum(axis=0), 1e-13)


def test_bounds_checking_refuses_a_job_of_another_type(monkeypatch):
    sum_over(column_sums, None, np.ones((2, 3)), (), (3,), 1, 1)
    monkeypatch.setattr(numba.config, "BOUNDSCHECK", 1)
    sum_over(column_sums, None, np.ones((2, 3)), (), (3,), 1, 1)
    with pytest.raises(TypeError, match="follows one of"):
        sum_over(column_sums, None, np.ones((2, 3), order="F"), (), (3,), 1, 1)


def test_long_work_is_cut_into_launches():
    assert len(list(launches(10**6, 1e6))) > 100


@pytest.mark.parametrize("value", [-7.0, np.inf, -np.inf, np.nan, -np.nan])
def test_largest_magnitude(value, dtype, rng):
    array = rng.uniform(-1, 1, (13, 11)).astype(dtype)
    array[12, 3] = value
    np.testing.assert_equal(cpu.largest_magnitude(array), abs(value))


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_largest_magnitude_of_an_array_that_threads_share(n_jobs):
    array = np.zeros(2**22 + 3, np.float32)
    for place, value in ((0, 2), (2**21, -3), (-1, -np.inf), (12_345, np.nan)):
        array[place] = value
        np.testing.assert_equal(cpu.largest_magnitude(array, n_jobs), abs(value))
