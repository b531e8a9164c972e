"""The atoms for one image: given by the user, cosines, or learned from its own patches."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastdl import _validation as check
from fastdl._backends import NAMES
from fastdl.coding import MAX_ATOMS
from fastdl.image import _layout as layout
from fastdl.image._dct import overcomplete_dct
from fastdl.image._overlap import Approximator, Tile, centred_patches, tiles
from fastdl.learning import learn

# The DCT basis holds the square of this many numbers.
_MAX_PATCH_VALUES = 4096
_SAMPLED_ENTRIES = 2**23
# Atoms with fewer patches than this to learn from would only copy them, with their faults.
_LEAST_AN_ATOM = 3
# So short a fit is better for averaging over more of its batches than the learner would.
_FORGETTING = 4.0


class Effort(NamedTuple):
    """How long to learn. The numbers of patches are for each atom."""

    sampled: int
    batch: int
    n_batches: int


class Model:
    """The options that `denoise` and `inpaint` share, checked against an image's shape."""

    def __init__(
        self,
        shape: tuple[int, ...],
        dictionary: Any,
        patch_size: Any,
        n_atoms: int,
        effort: Effort,
        random_state: check.RandomState,
        backend: str | None,
        n_jobs: int | None,
    ) -> None:
        self._shape, self.size, self._effort = shape, layout.patch_sides(patch_size), effort
        self._n_atoms = check.integer(n_atoms, "n_atoms", at_most=MAX_ATOMS)
        self._rng, self._n_jobs = check.generator(random_state), check.n_jobs(n_jobs)
        self._backend = backend if backend is None else check.choice(backend, "backend", NAMES)
        if dictionary is None:
            self.size = min(self.size[0], shape[0]), min(self.size[1], shape[1])
            if math.prod(self.size) * shape[2] > _MAX_PATCH_VALUES:
                raise ValueError(
                    f"patch_size {self.size} with {shape[2]} channels is over the limit of "
                    f"{_MAX_PATCH_VALUES} values: check channel_axis, or use smaller patches"
                )
        self.given = None if dictionary is None else self._checked(dictionary)

    def _checked(self, dictionary: Any) -> Any:
        rows, sides = check.host_array(dictionary, "dictionary", 2), (*self.size, self._shape[2])
        if rows.shape[1] != math.prod(sides):
            raise ValueError(
                f"dictionary has {rows.shape[1]} features, but a patch has "
                f"{' × '.join(map(str, sides))} values: check patch_size and channel_axis"
            )
        return _planar(rows / (np.abs(rows).max() or 1), self.size)

    def cosines(self, n_channels: int, n_atoms: int | None = None) -> Any:
        rows = overcomplete_dct(self.size, n_atoms or self._n_atoms, n_channels=n_channels)
        return _planar(rows, self.size)

    def with_basis(self, atoms: Any) -> Any:
        """`atoms` and then the DCT basis, which fits the fine detail that they leave cheaply."""
        basis = self.cosines(atoms.shape[1], atoms[0].size)
        return np.concatenate([atoms, basis], dtype=atoms.dtype)

    def sample(self, read: Callable[[Tile], Any], n_channels: int) -> Any:
        """Centred patches from all over the image, whose tiles `read` gives as floats."""
        starts = layout.grid(self._shape, self.size, 1)
        most = _SAMPLED_ENTRIES // (math.prod(self.size) * n_channels)
        sampled, batch, _ = self._effort
        most = min(max(most, 2 * batch * self._n_atoms), sampled * self._n_atoms)
        blocks, parts = tiles(starts, self.size), []
        for tile in blocks:
            corners = layout.random_corners(tile.starts, -(-most // len(blocks)), self._rng)
            parts.append(centred_patches(read(tile), corners, self.size, self._n_jobs)[0])
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def learn(self, patches: Any, max_error: float, n_nonzero: int | None = None) -> Any:
        """Atoms for those of the `patches` that need any, or None if too few do."""
        rows = patches.reshape(len(patches), math.prod(patches.shape[1:]))
        rows = rows[np.einsum("ij,ij->i", rows, rows) > max_error]
        if len(rows) < _LEAST_AN_ATOM * self._n_atoms:
            return None
        result = learn(
            rows,
            self._n_atoms,
            n_nonzero=n_nonzero,
            max_error=max_error,
            batch_size=self._effort.batch * self._n_atoms,
            forgetting=_FORGETTING,
            callback=lambda step: step["n_iter"] == self._effort.n_batches,
            random_state=self._rng,
            backend=self._backend,
            n_jobs=self._n_jobs,
        )
        return result.dictionary.reshape(-1, *patches.shape[1:])

    def approximator(self, atoms: Any, **rule: Any) -> Approximator:
        return Approximator(atoms, backend=self._backend, n_jobs=self._n_jobs, **rule)


def _planar(rows: Any, size: layout.Size) -> Any:
    return np.moveaxis(rows.reshape(len(rows), *size, -1), -1, 1)
