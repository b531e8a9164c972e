import pytest


def pytest_generate_tests(metafunc):
    if "both_orders" in metafunc.fixturenames and metafunc.config.option.cuda == "simulated":
        metafunc.parametrize("both_orders", ["rising", "falling"], indirect=True)


@pytest.fixture
def both_orders(request, monkeypatch):
    """Run a simulated test twice, with the threads and blocks in opposite orders."""
    if getattr(request, "param", None) == "falling":
        monkeypatch.setattr("tests.cuda.simulator.state.reverse", True)


@pytest.fixture
def simulated(request, monkeypatch):
    """The stand-in for CuPy, with its counters at zero. Such a test is skipped on hardware."""
    if request.config.option.cuda != "simulated":
        pytest.skip("it looks inside the simulator")
    from tests.cuda import strict_cupy

    # Here tiny arrays stand for large ones, which are not fetched to be checked.
    monkeypatch.setattr("fastdl.cuda._arrays._FEW", 512)
    strict_cupy.traffic.clear()
    return strict_cupy


@pytest.fixture
def small_blocks(monkeypatch):
    """Make small inputs span several blocks of rows."""
    monkeypatch.setattr("fastdl.cuda._arrays.BLOCK_ENTRIES", 500)
