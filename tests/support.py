"""What many test modules share."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import scipy.sparse

ROOT = Path(__file__).parent.parent

# How closely a kernel must match the reference, relative to the result's norm.
TOLERANCE = {np.float32: 1e-5, np.float64: 1e-12}


def assert_close(actual, expected, tolerance):
    actual, expected = np.asarray(actual, np.float64), np.asarray(expected, np.float64)
    assert actual.shape == expected.shape
    assert np.linalg.norm(actual - expected) <= tolerance * np.linalg.norm(expected)


def _memory_mapped(array, folder):
    np.save(folder / "array.npy", array)
    return np.load(folder / "array.npy", mmap_mode="r")


def _data_frame(array):
    import pandas  # The check of a GPU runs without it.

    return pandas.DataFrame(array)


def _with(array, value):
    array = array.astype(type(value))
    array.flat[-1] = value
    return array


# The forms in which users bring a float64 matrix. Whole numbers from 0 to 255 survive them all.
FORMS = {
    "fortran": lambda a, _: np.asfortranarray(a),
    "strided": lambda a, _: np.repeat(a, 2, axis=1)[:, ::2],
    "read-only": lambda a, _: np.frombuffer(a.tobytes()).reshape(a.shape),
    "unaligned": lambda a, _: np.frombuffer(b"0" + a.tobytes(), offset=1).reshape(a.shape),
    "memory-mapped": _memory_mapped,
    "big-endian": lambda a, _: a.astype(">f8"),
    "lists": lambda a, _: a.tolist(),
    "DataFrame": lambda a, _: _data_frame(a),
    "nullable DataFrame": lambda a, _: _data_frame(a).astype("Int64"),
    "uint8": lambda a, _: a.astype(np.uint8),
    "float16": lambda a, _: a.astype(np.float16),
}

# Ways to spoil a matrix, by a word that the error must contain.
FAULTS = {
    "NaN": lambda a: _with(a, np.nan),
    "infinity": lambda a: _with(a, -np.inf),
    "no rows": lambda a: a[:0],
    "no columns": lambda a: a[:, :0],
    "2-D": lambda a: a[None],
    "complex": lambda a: _with(a, 1j),
    "real numbers": lambda a: a.astype(str),
    "masked": lambda a: np.ma.masked_greater(a, 0),
    "sparse": scipy.sparse.csr_array,
}


def run_python(code, *, cwd=ROOT, timeout=600, **environment):
    """Run `code` in a process of its own, and return what it printed."""
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)],
        cwd=cwd,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()
