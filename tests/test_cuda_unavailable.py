"""Without a GPU, the backend costs nothing and says what is missing."""

from importlib.util import find_spec

import pytest

from tests.support import run_python

_CALL = """
import fastdl.cuda, fastdl.sphere
print(fastdl.cuda.is_available())
try:
    fastdl.sphere.LogCosh([[1.0]], backend="cuda")
except fastdl.cuda.UnavailableError as error:
    print(error)
"""
needs_packages = pytest.mark.skipif(
    not (find_spec("cupy") and find_spec("numba_cuda")), reason="it needs CuPy and numba-cuda"
)


def test_importing_loads_nothing_of_cuda():
    loaded = run_python("""
        import sys, fastdl, fastdl.cuda, fastdl.sphere
        fastdl.sphere.LogCosh([[1.0]], backend="reference").value([1])
        print(*(name for name in ("cupy", "numba.cuda", "cuda", "torch") if name in sys.modules))
    """)
    assert not loaded


@pytest.mark.parametrize("package", ["cupy", "numba.cuda.np.arrayobj"])
def test_a_missing_package(package):
    answer, message = run_python(f"import sys; sys.modules[{package!r}] = None{_CALL}").split(
        "\n", 1
    )
    assert answer == "False"
    assert 'pip install "fastdl-numba[cuda13]"' in message


@needs_packages
@pytest.mark.parametrize(
    ("status", "words"), [(100, "found no GPU"), (35, "found no working NVIDIA driver")]
)
def test_no_gpu_or_no_driver(status, words):
    setup = f"""
from cupy.cuda import runtime
def fail():
    raise runtime.CUDARuntimeError({status})
runtime.getDeviceCount = fail
"""
    answer, message = run_python(setup + _CALL).split("\n", 1)
    assert answer == "False"
    assert words in message
    assert 'backend="cpu"' in message
