import numpy as np
import pytest
from hypothesis import settings

from tests.cuda.plugin import (  # noqa: F401
    pytest_addoption,
    pytest_collection_modifyitems,
    pytest_configure,
    pytest_ignore_collect,
)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


def pytest_generate_tests(metafunc):
    """A test that takes `backend` belongs to the contract suite, which ``--cuda`` runs on a GPU."""
    if "backend" in metafunc.fixturenames:
        names = ["cuda"] if metafunc.config.option.cuda else ["cpu", "reference"]
        metafunc.parametrize("backend", names, indirect=True, scope="session")


@pytest.fixture(scope="session")
def backend(request):
    return request.param


@pytest.fixture(params=[np.float32, np.float64], scope="session")
def dtype(request):
    return request.param


@pytest.fixture
def rng():
    return np.random.default_rng(0)
