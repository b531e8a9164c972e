"""Sparse coding, one sample at a time, with every fit solved afresh."""

from typing import Any

import numpy as np

from fastdl._protocols.coding import Codes, Lars, Lasso, Omp, Rule, Threshold


class Coder:
    """See `fastdl._protocols.coding.Coder`."""

    def __init__(
        self, dictionary: Any, rule: Rule, *, n_samples: int | None, n_jobs: int | None
    ) -> None:
        self._dictionary = np.array(dictionary, np.float64)
        self._rule = rule
        # What is smaller than this, beside the sample or an atom, is the input's rounding error.
        self._noise = max(4 * float(np.finfo(dictionary.dtype).eps), 1e-13)

    def encode(self, samples: Any, mask: Any = None) -> Codes:
        mask = np.ones(samples.shape, bool) if mask is None else mask
        indices, values = [], []
        for sample, observed in zip(samples, mask, strict=True):
            y, atoms = sample[observed].astype(np.float64), self._dictionary[:, observed]
            x = self._code(y, atoms).astype(samples.dtype)
            indices.append(np.flatnonzero(x))
            values.append(x[indices[-1]])
        return Codes(
            np.cumsum([0, *map(len, indices)], dtype=np.int64),
            np.concatenate(indices).astype(np.int32),
            np.concatenate(values),
        )

    def _code(self, y: Any, atoms: Any) -> Any:
        rule = self._rule
        if isinstance(rule, Threshold):
            c = atoms @ y
            return np.sign(c) * np.maximum(_strength(c, rule.positive) - rule.alpha, 0)
        x = np.zeros(len(atoms))
        seen = _norm(atoms) > self._noise * _norm(self._dictionary)
        if y.any() and seen.any():
            method: Any = {Omp: _omp, Lasso: _lasso, Lars: _lars}[type(rule)]
            x[seen] = method(y, atoms[seen], rule, self._noise)
        return x


def _norm(rows: Any) -> Any:
    """Euclidean norms that neither overflow nor underflow."""
    return np.hypot.reduce(rows, axis=-1, initial=0.0)


def _strength(correlations: Any, positive: bool) -> Any:
    return correlations if positive else np.abs(correlations)


def _distances(atoms: Any, chosen: Any) -> Any:
    """How far each atom is from the span of the chosen ones."""
    return _norm(atoms - atoms @ np.linalg.pinv(atoms[chosen]) @ atoms[chosen])


def _nnls(matrix: Any, target: Any) -> Any:
    from scipy.optimize import nnls

    return nnls(matrix, target, maxiter=100 * matrix.shape[1])[0]


def _omp(y: Any, atoms: Any, rule: Omp, noise: float) -> Any:
    norms, size = _norm(atoms), _norm(y)
    atoms, y = atoms / norms[:, None], y / size
    x = np.zeros(len(atoms))
    while np.count_nonzero(x) < (rule.n_nonzero or len(atoms)):
        r = y - x @ atoms
        strength = np.where(x == 0, _strength(atoms @ r, rule.positive), 0)
        if _norm(r) * size <= np.sqrt(rule.tol) or strength.max() <= noise * (1 + _norm(x)):
            break
        if rule.order_recursive:
            distances = _distances(atoms, x != 0)
            strength = np.where(distances**2 > noise, strength / np.maximum(distances, noise), 0)
            if not strength.any():
                break
        support = [*np.flatnonzero(x), strength.argmax()]
        basis = atoms[support].T
        x[support] = _nnls(basis, y) if rule.positive else np.linalg.lstsq(basis, y)[0]
        if _norm(y - x @ atoms) >= _norm(r):
            break
    return x * size / norms


def _lasso(y: Any, atoms: Any, rule: Lasso, noise: float) -> Any:
    """Solve the dual: the shortest fit z with ``|d · (y − z)| ≤ alpha`` for every atom d.

    Such a least-distance problem is one non-negative least squares, whose multipliers are the code.
    """
    h, size = len(atoms), _norm(y)
    if rule.l2:
        atoms, y = np.hstack([atoms, np.sqrt(rule.l2) * np.eye(h)]), np.append(y, np.zeros(h))
    signs = np.array([1.0] if rule.positive else [1.0, -1.0])
    faces = np.concatenate([sign * atoms for sign in signs])
    norms = _norm(faces)
    faces = faces / norms[:, None]
    # The margin keeps a face and its mirror image apart when alpha is zero.
    bounds = faces @ (y / size) - np.maximum(rule.alpha / size / norms, 1e-14)
    u = _nnls(np.vstack([faces.T, bounds]), np.append(np.zeros(len(y)), 1))
    u[u <= noise * u.max()] = 0
    return signs @ (u / (1 - bounds @ u) * size / norms).reshape(-1, h)


def _lars(y: Any, atoms: Any, rule: Lars, noise: float) -> Any:
    size, unit = _norm(y), _norm(atoms).max()
    y, atoms = y / size, atoms / unit
    x, signs = np.zeros((2, len(atoms)))
    level = _strength(atoms @ y, rule.positive).max()
    while level > noise:
        # As the active correlations fall together from `level`, x moves along u.
        active = signs != 0
        inverse = np.linalg.pinv(atoms[active])
        u = np.zeros(len(atoms))
        u[active] = inverse.T @ inverse @ signs[active]
        c, slope = atoms @ (y - x @ atoms), atoms @ (u @ atoms)
        outside = _distances(atoms, active) > np.sqrt(noise) * _norm(atoms)
        events: list[Any] = [(level, -1, 0)]
        for j, sign in ((j, s) for j in np.flatnonzero(outside) for s in (1, -1)):
            if (sign > 0 or not rule.positive) and 1 - sign * slope[j] > noise:
                gap = max(level - sign * c[j], 0)
                if x.any() or gap > 2 * noise * _norm(atoms[j]):
                    events.append((gap / (1 - sign * slope[j]), j, sign))
                elif active.sum() < rule.n_nonzero:  # A tie at the start goes before all else.
                    events.append((-1, j, sign))
        if rule.positive:
            events += [(-x[j] / u[j], j, 0) for j in np.flatnonzero(u < -noise)]
        step, atom, side = min(events)
        x, level = x + max(step, 0) * u, level - max(step, 0)
        if atom < 0 or (side and active.sum() == rule.n_nonzero):
            break
        x[atom], signs[atom] = 0, side
    return np.where(np.abs(x) * _norm(atoms) > noise, x, 0) * size / unit
