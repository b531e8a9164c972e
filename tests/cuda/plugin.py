"""``pytest --cuda=simulated`` and ``--cuda=hardware``: the contract suite and this folder's tests.

The simulator replaces CuPy and numba-cuda for good, so these runs have a process to themselves.
"""

import re
from pathlib import Path

import pytest
from hypothesis import settings

FOLDER = Path(__file__).parent
_TAKES_A_BACKEND = re.compile(r"def test\w*\([^)]*\bbackend\b")


def pytest_addoption(parser):
    parser.addoption("--cuda", choices=["simulated", "hardware"], help="test the CUDA backend")
    parser.addoption(
        "--no-pool", action="store_true", help="allocate each array alone, so that an overrun shows"
    )


def pytest_configure(config):
    if config.option.cuda == "simulated":
        from tests.cuda import simulator

        simulator.install()
        settings.register_profile("simulated", settings.get_profile("seeded"), max_examples=4)
        settings.load_profile("simulated")
    elif config.option.cuda == "hardware":
        import fastdl.cuda

        try:
            fastdl.cuda.xp  # noqa: B018
        except fastdl.cuda.UnavailableError as error:
            raise pytest.UsageError(str(error)) from None
        if config.option.no_pool:
            fastdl.cuda.xp.cuda.set_allocator(None)


def pytest_ignore_collect(collection_path, config):
    if collection_path.is_dir():
        return None
    if collection_path.parent == FOLDER:
        return not (config.option.cuda and collection_path.name.startswith("test_")) or None
    if config.option.cuda:
        text = collection_path.read_text("utf-8") if collection_path.suffix == ".py" else ""
        return not _TAKES_A_BACKEND.search(text) or None
    return None


def pytest_collection_modifyitems(config, items):
    if config.option.cuda:
        items[:] = [
            item
            for item in items
            if item.path.parent == FOLDER or "backend" in getattr(item, "fixturenames", ())
        ]
