"""Device arrays in and out, and the errors on the way."""

import cupy
import numpy as np
import pytest

import fastdl.cuda
from fastdl._backends import Binding
from fastdl.cuda._arrays import _largest
from fastdl.sphere import LogCosh
from tests.support import FORMS, assert_close


class Foreign:
    """An array of another library, known only by its interface."""

    def __init__(self, array):
        self._owner, self.__cuda_array_interface__ = array, array.__cuda_array_interface__


def test_it_is_available():
    assert fastdl.cuda.is_available()


@pytest.mark.parametrize("kind", [lambda array: array, Foreign])
def test_a_device_array_selects_the_backend_and_is_not_copied(kind, dtype):
    samples = cupy.ones((4, 3), dtype)
    binding = Binding(kind(samples), None, None)
    assert (binding.name, binding.samples.data.ptr) == ("cuda", samples.data.ptr)
    assert isinstance(binding.output(binding.samples), cupy.ndarray)


def test_torch_tensors_and_numba_arrays_are_not_copied(request):
    if request.config.option.cuda != "hardware":
        pytest.skip("they need a real device")
    torch = pytest.importorskip("torch")
    from numba import cuda

    tensor, array = torch.ones((4, 3), device="cuda", requires_grad=True), cuda.to_device(np.eye(3))
    for value, address in [
        (tensor, tensor.data_ptr()),
        (array, array.__cuda_array_interface__["data"][0]),
    ]:
        assert Binding(value, None, None).samples.data.ptr == address
        assert isinstance(LogCosh(value).gradient(value[0]), cupy.ndarray)


def test_a_tensor_that_requires_gradients_is_detached(simulated):
    values = np.eye(3)

    class Tensor:
        is_cuda = True

        @property
        def __cuda_array_interface__(self):
            raise RuntimeError("it requires grad")

        def detach(self):
            return values

    assert Binding(Tensor(), None, None).samples.data.ptr == values.ctypes.data


@pytest.mark.parametrize(
    "form",
    [
        lambda a: cupy.asarray(a.T.copy()).T,
        lambda a: cupy.asarray(a.repeat(2, axis=1))[:, ::2],
        lambda a: cupy.asarray(a.astype(np.uint8)),
        lambda a: cupy.asarray(a.astype(np.float16)),
    ],
)
def test_any_device_layout_and_dtype(form, rng):
    samples, q = rng.integers(0, 256, (9, 3)).astype(float), [0.6, 0, -0.8]
    expected = LogCosh(samples, backend="reference").gradient(q)
    assert_close(LogCosh(form(samples)).gradient(q).get(), expected, 1e-12)


@pytest.mark.parametrize("form", [name for name in FORMS if "DataFrame" not in name])
def test_numpy_in_gives_numpy_out(form, rng, tmp_path):
    samples, q = rng.integers(0, 256, (9, 3)).astype(float), [0.6, 0, -0.8]
    actual = LogCosh(FORMS[form](samples, tmp_path), backend="cuda").gradient(cupy.asarray(q))
    assert type(actual) is np.ndarray
    assert_close(actual, LogCosh(samples, backend="reference").gradient(q), 1e-12)


def test_another_backend_copies_device_arrays_to_the_host():
    actual = LogCosh(cupy.eye(2), backend="reference").gradient(cupy.ones(2))
    assert type(actual) is np.ndarray
    assert_close(actual, [0.5, 0.5], 1e-12)


@pytest.mark.parametrize(("fault", "word"), [(np.nan, "NaN"), (-np.inf, "infinity")])
@pytest.mark.parametrize(("rows", "place"), [(1001, 0), (1001, 2077), (1001, -1), (3, -1)])
@pytest.mark.usefixtures("both_orders")
def test_a_value_that_is_not_finite_is_found_anywhere(fault, word, rows, place, dtype, monkeypatch):
    monkeypatch.setattr("fastdl.cuda._arrays._FEW", 100)
    samples = np.ones((rows, 7), dtype)
    samples.flat[place] = fault
    with pytest.raises(ValueError, match=f"samples contains {word}"):
        LogCosh(cupy.asarray(samples))


@pytest.mark.parametrize(
    ("array", "word"),
    [(np.ones((0, 3)), "no rows"), (np.ones(3), "2-D"), (np.ones((2, 2), complex), "complex")],
)
def test_bad_device_arrays_are_refused(array, word):
    with pytest.raises((TypeError, ValueError), match=f"samples .*{word}"):
        LogCosh(cupy.asarray(array))


def test_too_little_memory_names_the_remedy(simulated, monkeypatch):
    monkeypatch.setattr(simulated.machine, "memory", 10_000)
    with pytest.raises(MemoryError, match=r"too little free memory .*24,000 bytes.*float32"):
        LogCosh(np.ones((1000, 3)), backend="cuda")
    f = LogCosh(np.ones((2, 100)), backend="cuda")
    with pytest.raises(MemoryError, match="too little free memory"):
        f.hessian(np.ones(100))


def test_an_array_on_another_gpu_names_the_remedy(simulated, monkeypatch):
    samples = cupy.eye(2)
    monkeypatch.setattr(simulated.machine, "device", 1)
    with pytest.raises(ValueError, match=r"with cupy\.cuda\.Device\(0\)"):
        LogCosh(samples)


@pytest.mark.parametrize(
    "wrong", [lambda: np.ones(4), lambda: cupy.ones(4, np.float32), lambda: cupy.ones(8)[::2]]
)
def test_a_kernel_refuses_an_array_that_it_would_misread(wrong):
    with pytest.raises(TypeError, match=r"argument 1 .* C-contiguous 1-D float64 device array"):
        _largest(1, cupy.ones(4), wrong())
