"""A backend's codes as the sparse array that the user gets."""

import math
import warnings

import numpy as np
from scipy.sparse import csr_array

from fastdl._backends import Binding
from fastdl._protocols.coding import Codes

_BLANK = vars(csr_array((1, 1)))
_INT32_END = 2**31


def as_csr(binding: Binding, codes: Codes, n_atoms: int, *, stacklevel: int) -> csr_array:
    """The codes on the side that the samples came in, with a warning if any is inexact."""
    indptr, indices, values, n_inexact = codes
    if n_inexact:
        from sklearn.exceptions import ConvergenceWarning

        warnings.warn(
            f"the codes of {n_inexact} samples are only near the optimum, because their "
            "atoms are too close to dependent; use a larger alpha or some l2",
            ConvergenceWarning,
            stacklevel=stacklevel,
        )
    count = len(values)
    if count and not math.isfinite(binding.backend.largest_magnitude(values, binding.n_jobs)):
        raise OverflowError(
            f"a code overflows {binding.dtype}: its atom is too short for the sample"
        )
    shape = len(indptr) - 1, n_atoms
    narrow = count < _INT32_END and shape[0] < _INT32_END
    if narrow:  # SciPy would otherwise widen the indices, with a copy.
        indptr = indptr.astype(np.int32)
    if type(values) is not np.ndarray or not narrow:
        return binding.sparse.csr_array(
            tuple(map(binding.beside, (values, indices, indptr))), shape
        )
    # The constructor takes longer to check what `Codes` promises than a sample takes to code.
    array = object.__new__(csr_array)
    array.__dict__ = {
        **_BLANK,
        "data": values,
        "indices": indices,
        "indptr": indptr,
        "_shape": shape,
    }
    return array
