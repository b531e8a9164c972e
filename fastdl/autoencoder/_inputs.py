"""Checks of the arguments that the autoencoder's functions share."""

import math
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from fastdl import _validation as check
from fastdl._backends import Binding
from fastdl._protocols import Array
from fastdl._protocols.autoencoder import Supports

FORMULAS = ("exact", "published")
# Smaller weights are passed over sooner than a few of their rows are picked out.
_WORTH_PICKING = 2**15


def loss_terms(scale: float, lambda1: float, lambda2: float, formula: str) -> dict[str, Any]:
    """The fields of `Network` that shape the loss."""
    return {
        "scale": check.number(scale, "scale"),
        "lambda1": check.number(lambda1, "lambda1"),
        "lambda2": check.number(lambda2, "lambda2"),
        "published": check.choice(formula, "formula", FORMULAS) == "published",
    }


def host_bias(bias: Any) -> Any:
    """A finite bias, as a number or a vector in a NumPy array of its own."""
    if isinstance(bias, float) and math.isfinite(bias):
        return np.array(bias)
    return check.host_array(bias, "bias", (0, 1)).copy()


def bias_for(bias: Any, n_atoms: int, binding: Binding) -> Array:
    """A checked host bias, with one entry an atom, on the backend."""
    if bias.ndim and len(bias) != n_atoms:
        raise ValueError(f"bias has {len(bias)} entries, but weights has {n_atoms} atoms")
    return binding.backend.asarray(np.full(n_atoms, bias), binding.dtype)


def sparse_rows(value: Any, name: str) -> csr_array:
    """A sparse matrix as a sound, finite CSR array, which may share its memory."""
    if value.ndim != 2:
        raise ValueError(f"{name} must be 2-D, but has shape {value.shape}")
    matrix = csr_array(check.on_host(value))
    try:
        matrix.check_format()
    except ValueError as error:
        raise ValueError(f"{name} is not a valid sparse matrix: {error}") from error
    if matrix.nnz:
        check.host_array(matrix.data, name, 1)
    return matrix


def supports(
    value: Any, n_atoms: int, n_samples: int | None = None, *, device: bool = False
) -> Supports:
    """An (N, k) array of indices, or the nonzeros of a sparse (N, n_atoms) matrix.

    With `device`, indices that are on a device are checked there, and stay there.
    """
    if check.is_sparse(value):
        result = _of_codes(value, n_atoms)
    else:
        indices = check.real_array(value, "supports", 2)
        result = _of_indices(indices if device else check.on_host(indices), n_atoms)
    n_rows = len(result.starts) - 1
    if n_rows == 0:
        raise ValueError("supports is empty: it has no rows")
    if n_samples is not None and n_rows != n_samples:
        raise ValueError(f"supports has {n_rows} rows, but there are {n_samples} samples")
    return result


def _of_codes(value: Any, n_atoms: int) -> Supports:
    codes = sparse_rows(value, "supports")
    if codes.shape[1] != n_atoms:
        raise ValueError(f"supports has {codes.shape[1]} columns, but there are {n_atoms} atoms")
    if not (codes.has_canonical_format and codes.data.all()):
        codes = codes.copy()
        codes.sum_duplicates()
        codes.eliminate_zeros()
    starts = np.ascontiguousarray(codes.indptr, np.int64)
    return Supports(starts, np.ascontiguousarray(codes.indices, np.int32))


def _of_indices(indices: Any, n_atoms: int) -> Supports:
    if indices.dtype.kind not in "iu":
        raise TypeError(
            f"supports must hold integer indices, not {indices.dtype}; "
            "pass codes or a mask as scipy.sparse.csr_array(codes)"
        )
    for index in (int(indices.min()), int(indices.max())):
        if not 0 <= index < n_atoms:
            raise ValueError(f"supports holds the index {index}, outside 0 to {n_atoms - 1}")
    n_rows, k = indices.shape
    if check.on_device(indices):
        indices = indices.astype(np.int32, order="C", copy=False)
    else:
        indices = np.asarray(indices, np.int32, "C")
        indices = indices if indices.flags.aligned else indices.copy()
    if _first_fall(indices) is not None:
        row = _first_fall(np.sort(indices, axis=1))
        if row is not None:
            raise ValueError(f"supports repeats an index in row {row}")
    starts = np.arange(0, n_rows * k + 1, k, dtype=np.int64, like=indices)
    return Supports(starts, indices.reshape(-1))


def _first_fall(indices: Any) -> int | None:
    """The first row that does not rise strictly. Flat, because NumPy is slow on short rows."""
    flat, k = indices.reshape(-1), indices.shape[1]
    falls = flat[1:] <= flat[:-1]
    falls[k - 1 :: k] = False
    return int(falls.argmax()) // k if falls.any() else None


class AtomsInUse:
    """Leaves out the atoms that no support holds, where those must be many. Their sums are zero."""

    def __init__(self, supports: Supports, n_atoms: int, binding: Binding) -> None:
        self.supports, self._n_atoms, self._used = supports, n_atoms, None
        few = 0 < len(supports.atoms) < n_atoms
        if few and n_atoms * binding.n_features >= _WORTH_PICKING and binding.name != "cuda":
            places = np.zeros(n_atoms, np.int32)
            places[supports.atoms] = 1
            self._used = np.flatnonzero(places > 0)
            places[self._used] = np.arange(len(self._used))
            self.supports = Supports(supports.starts, places[supports.atoms])

    def pick(self, rows: Array) -> Array:
        """Of an array with a row for each atom, the rows that `supports` counts."""
        return rows if self._used is None else rows.take(self._used, axis=0)

    def spread(self, rows: Array) -> Array:
        """The reverse of `pick`, with zeros between."""
        if self._used is None:
            return rows
        whole = np.zeros((self._n_atoms, *rows.shape[1:]), rows.dtype)
        whole[self._used] = rows
        return whole


def mean(total: Array, count: int, binding: Binding, name: str) -> Any:
    """The public form of a sum over `count` samples, which is overwritten."""
    total *= 1 / count
    if not binding.backend.largest_magnitude(total) <= np.finfo(binding.dtype).max:
        raise overflow(name, binding)
    return binding.output(total)


def overflow(name: str, binding: Binding) -> Exception:
    return OverflowError(f"the {name} overflows {binding.dtype}; scale the inputs down")
