"""Samples in chunks give what the same samples give in memory: files, and Dask in this process."""

import dask
import dask.array as da
import h5py
import numpy as np
import pytest
import scipy.sparse

import fastdl
from fastdl import autoencoder, datasets, metrics, sphere
from fastdl._backends import Binding
from tests.support import assert_close, run_python

N = 900


@pytest.fixture(scope="module")
def samples():
    codes = datasets.fixed_sparsity_codes(N, 6, 2, random_state=0)
    return codes @ datasets.random_dictionary(6, condition=3, random_state=1)


@pytest.fixture(scope="module")
def atoms():
    return datasets.random_dictionary(10, 6, random_state=2)


def as_file(array, folder):
    np.save(folder / "samples.npy", np.asfortranarray(array, array.dtype.newbyteorder()))
    return np.load(folder / "samples.npy", mmap_mode="r")


def with_unknown_sizes(array, _):
    return da.from_array(array, chunks=200)[da.ones(len(array), dtype=bool, chunks=200)]


SPLITS = {
    "file": as_file,
    "many chunks": lambda a, _: da.from_array(a, chunks=(27, -1)),
    "uneven, empty and split": lambda a, _: da.from_array(
        a, ((1, 0, 600, 0, len(a) - 601), (2, 4))
    ),
    "unknown sizes": with_unknown_sizes,
}


@pytest.fixture(params=SPLITS)
def split(request, tmp_path, monkeypatch):
    """Puts an array into chunks."""
    monkeypatch.setattr("fastdl._backends.BLOCK_BYTES", 8000)

    def make(array):
        chunked = SPLITS[request.param](array, tmp_path)
        assert len(Binding(chunked, None, None, finite=False).chunks.starts) > 3
        return chunked

    return make


@pytest.fixture(params=["gathered", "in place"])
def minibatches(request, monkeypatch):
    size = 50_000 if request.param == "gathered" else 1000
    monkeypatch.setattr("fastdl.distributed._passes.READ_AHEAD_BYTES", size)


def dense(codes):
    (codes,) = dask.compute(codes)
    assert isinstance(codes, scipy.sparse.csr_array)
    return codes.toarray()


def test_logcosh(samples, atoms, split):
    chunked, whole = sphere.LogCosh(split(samples), 0.1), sphere.LogCosh(samples, 0.1)
    for name in ("value", "gradient", "riemannian_hessian"):
        assert_close(getattr(chunked, name)(atoms[:2]), getattr(whole, name)(atoms[:2]), 1e-12)
    assert_close(chunked.hessian_vector(*atoms[:2]), whole.hessian_vector(*atoms[:2]), 1e-12)


def test_minimize_and_recover(samples, split):
    chunked = split(samples)
    q, result = sphere.minimize(chunked, random_state=0).q, sphere.recover(chunked, random_state=0)
    assert_close(q, sphere.minimize(samples, random_state=0).q, 1e-7)
    assert_close(result.dictionary, sphere.recover(samples, random_state=0).dictionary, 1e-12)
    assert_close(dense(result.codes(chunked)), dense(result.codes(samples)), 1e-12)


def test_autoencoder_loss(samples, atoms, split):
    options = {"bias": 0.1, "relative_bias": 0.1, "lambda1": 0.2, "mirrored": True}
    chunked, whole = (
        autoencoder.Loss(split(samples), **options),
        autoencoder.Loss(samples, **options),
    )
    supports = datasets.bernoulli_gaussian_codes(N, 10, 0.3, random_state=0)
    assert_close(chunked.value(atoms), whole.value(atoms), 1e-12)
    assert_close(chunked.gradient(atoms), whole.gradient(atoms), 1e-12)
    assert_close(
        chunked.proxy_gradient(atoms, supports), whole.proxy_gradient(atoms, supports), 1e-12
    )
    codes, expected = chunked.encode(atoms), whole.encode(atoms)
    assert_close(dense(codes), dense(expected), 1e-12)
    assert_close(chunked.decode(atoms, codes), whole.decode(atoms, expected), 1e-12)


@pytest.mark.parametrize("mask", [None, "row", "array", "dask"])
def test_coding(mask, samples, atoms, split, dtype, rng):
    samples = samples.astype(dtype)
    seen = mask and rng.random(6 if mask == "row" else samples.shape) < 0.8
    chunked = split(samples if mask is None else np.where(seen, samples, np.nan))
    given = da.from_array(seen, chunks=(77, 4)) if mask == "dask" else seen
    for code, setting in ((fastdl.omp, 2), (fastdl.lasso, 0.1)):
        codes = code(chunked, atoms, setting, mask=given)
        assert (codes.shape, codes.dtype) == ((N, 10), dtype)
        expected = code(samples, atoms, setting, mask=seen)
        assert_close(dense(codes), dense(expected), 1000 * np.finfo(dtype).eps)


def test_coding_a_dask_array_reads_nothing_until_asked(samples, atoms):
    with dask.config.set(scheduler=lambda *args, **options: pytest.fail("computed")):
        codes = fastdl.Coder(atoms, n_nonzero=2).encode(da.from_array(samples, chunks=300))
    assert_close(dense(codes[250:320]), dense(fastdl.omp(samples[250:320], atoms, 2)), 1e-12)


@pytest.mark.usefixtures("minibatches")
@pytest.mark.parametrize("options", [{"batch_size": 200}, {"batch_size": N, "mask": True}])
def test_learn(options, samples, split, rng):
    options = options | {"alpha": 0.1, "random_state": 0, "callback": lambda s: s["n_iter"] == 12}
    if "mask" in options:
        options["mask"] = rng.random(samples.shape) < 0.8
    chunked, whole = fastdl.learn(split(samples), 8, **options), fastdl.learn(samples, 8, **options)
    assert_close(chunked.dictionary, whole.dictionary, 1e-8)


@pytest.mark.usefixtures("minibatches")
@pytest.mark.parametrize("blind", [True, False])
def test_train(blind, samples, split):
    supports = None if blind else datasets.fixed_sparsity_codes(N, 6, 2, random_state=0)
    options = {"supports": supports, "random_state": 0, "callback": lambda s: s["n_iter"] == 2}
    chunked, whole = (autoencoder.train(y, 6, **options) for y in (split(samples), samples))
    assert_close(chunked.dictionary, whole.dictionary, 1e-8)


def test_any_dtype_of_file(tmp_path, monkeypatch, rng):
    monkeypatch.setattr("fastdl._backends.BLOCK_BYTES", 8000)
    pixels = rng.integers(256, size=(N, 6), dtype=np.uint8)
    q = np.ones(6)
    assert_close(sphere.LogCosh(as_file(pixels, tmp_path)).gradient(q), pixels.mean(axis=0), 1e-12)


def test_a_file_is_never_converted_whole(tmp_path):
    np.save(
        tmp_path / "pixels.npy",
        np.random.default_rng(0).integers(9, size=(2_000_000, 16), dtype="u1"),
    )
    printed = run_python(f"""
        import tracemalloc, numpy as np, fastdl
        pixels = np.load({str(tmp_path / "pixels.npy")!r}, mmap_mode="r")
        fastdl.sphere.LogCosh(pixels[:50_000]).gradient(np.ones(16))
        tracemalloc.start()
        fastdl.sphere.LogCosh(pixels).gradient(np.ones(16))
        print(tracemalloc.get_traced_memory()[1] / (pixels.size * 8))
    """)
    assert float(printed) < 0.2


def test_zarr_and_hdf5(samples, tmp_path):
    da.from_array(samples, chunks=300).to_zarr(tmp_path / "samples.zarr")
    expected = sphere.recover(samples, random_state=0).dictionary
    with h5py.File(tmp_path / "samples.h5", "w") as file:
        stored = file.create_dataset("samples", data=samples)
        for array in (da.from_zarr(tmp_path / "samples.zarr"), da.from_array(stored, 400)):
            assert (
                metrics.atom_error(sphere.recover(array, random_state=0).dictionary, expected)
                < 1e-12
            )


@pytest.mark.parametrize(
    "call",
    [
        lambda y, atoms: sphere.recover(y),
        lambda y, atoms: autoencoder.Loss(y),
        lambda y, atoms: fastdl.learn(y, 8),
        lambda y, atoms: fastdl.learn(y, 8, mask=np.ones(6)),
        lambda y, atoms: dense(fastdl.omp(y, atoms, 2)),
    ],
)
def test_nan_in_a_late_chunk(call, samples, atoms, split):
    spoilt = samples.copy()
    spoilt[-1, -1] = np.nan
    with pytest.raises(ValueError, match=r"samples.* contains NaN"):
        call(split(spoilt), atoms)


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (da.ones(5), "2-D"),
        (da.ones((0, 3)), "no rows"),
        (da.ones((5, 3), dtype=complex), "complex"),
    ],
)
def test_a_bad_dask_array_is_refused(array, message):
    with pytest.raises((TypeError, ValueError), match=message):
        sphere.LogCosh(array)
