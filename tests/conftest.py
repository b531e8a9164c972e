import numpy as np
import pytest
from hypothesis import settings

from fastdl._backends import NAMES

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.fixture(params=NAMES, scope="session")
def backend(request):
    """Every backend. A test that takes this fixture belongs to the contract suite."""
    return request.param


@pytest.fixture(params=[np.float32, np.float64], scope="session")
def dtype(request):
    return request.param


@pytest.fixture
def rng():
    return np.random.default_rng(0)
