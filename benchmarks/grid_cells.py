"""The grid: for each function a base case, and cases that differ from it in one thing."""

from collections.abc import Callable
from dataclasses import dataclass

from . import grid_cases as cases
from .workload import Case
from .workloads import autoencoder, image, sphere


@dataclass(frozen=True)
class Cell:
    """`build` makes a `Case` from the keywords of `size`. A lower `measure` is better."""

    name: str
    build: Callable[..., Case]
    size: dict
    measure: str
    peers: tuple[str, ...] = ()
    """Those that can be the best at this shape; by default all."""
    ladder: bool = False
    """For fits: each peer runs longer than the last, and fastdl stops at the peer's quality."""
    share: int = 1
    """Peers get one in this many samples, and their time is multiplied by it."""
    serial: bool = False


def _around(name, build, measure, base, changes):
    """A cell for each of `changes`. A key sets the cell's field of that name, or else its size."""
    for label, change in changes.items():
        size = base | change
        fields = {
            key: size.pop(key) for key in ("peers", "ladder", "share", "serial") if key in size
        }
        yield Cell(f"{name}: {label}", build, size, measure, **fields)


_FORMS = {
    "base": {},
    "float32": {"dtype": "float32"},
    "Fortran order": {"order": "F"},
    "one thread": {"serial": True},
}
_CODING = {"n_samples": 10_000, "n": 64, "h": 300, "k": 6, "peers": ("SPAMS",)}
_TOKENS = {"real": True, "dtype": "float32", "n": 768}
_CODING_SHAPES = _FORMS | {
    "1 sample": {"n_samples": 1},
    "1 sample, Coder": {"n_samples": 1, "prepared": True},
    "64 samples": {"n_samples": 64},
    "2,000,000 samples": {"n_samples": 2_000_000, "dtype": "float32", "share": 40},
    "3 features, 6 atoms, k = 2": {"n": 3, "h": 6, "k": 2, "n_samples": 100_000},
    "8 features, 16 atoms, k = 3": {"n": 8, "h": 16, "k": 3, "n_samples": 100_000},
    "20 features, 50 atoms, k = 3": {"n": 20, "h": 50, "k": 3, "n_samples": 100_000},
    "768 features": {"n": 768},
    "6 atoms, k = 2": {"h": 6, "k": 2},
    "2,000 atoms": {"h": 2000, "n_samples": 5000},
    "16,384 atoms, 1,000 samples": {"h": 16_384, "n_samples": 1000, "dtype": "float32"},
    "k = 1": {"k": 1},
    "k = 24": {"k": 24, "n_samples": 4000},
    "k = 64, 200 features, 600 atoms": {"k": 64, "n": 200, "h": 600, "n_samples": 1000},
    "mask": {"masked": True, "n_samples": 4000},
    "tokens, 2,048 atoms": _TOKENS | {"h": 2048, "k": 16, "n_samples": 4000},
}
_NUMPY_TOO = ("1 sample", "1 sample, Coder", "16,384 atoms, 1,000 samples", "k = 1")
# SPAMS is order-recursive, which at these shapes gives a closer fit than plain OMP.
_APART = (
    "3 features, 6 atoms, k = 2",
    "8 features, 16 atoms, k = 3",
    "20 features, 50 atoms, k = 3",
    "k = 24",
    "k = 64, 200 features, 600 atoms",
)
_RECURSIVE = {"options": {"order_recursive": True}}
_OMP = _CODING_SHAPES | {
    **{label: _CODING_SHAPES[label] | {"peers": ("SPAMS", "NumPy")} for label in _NUMPY_TOO},
    "order-recursive": _RECURSIVE,
    **{f"order-recursive, {label}": _CODING_SHAPES[label] | _RECURSIVE for label in _APART},
    "order-recursive, 256 features, 1,024 atoms, k = 32": _RECURSIVE
    | {"n": 256, "h": 1024, "k": 32, "n_samples": 5000},
}
_FEW = {label: _CODING_SHAPES[label] for label in ("base", "64 samples", "768 features")}
_LEARNING = _FORMS | {
    "lasso": {"alpha": 0.1},
    "lasso, positive": {"alpha": 0.1, "positive": True},
    "64 samples, 6 atoms, k = 2": {"n_samples": 64, "h": 6, "k": 2},
    "2,000,000 samples": {"n_samples": 2_000_000, "dtype": "float32"},
    "3 features, 6 atoms, k = 1": {"n": 3, "h": 6, "k": 1},
    "tokens, 512 atoms, k = 8": _TOKENS | {"h": 512, "k": 8},
}
_SPHERE = {"n_samples": 50_000, "n": 64}
_SPHERE_SHAPES = {
    "base": {},
    "one thread": {"serial": True},
    "64 samples": {"n_samples": 64},
    "2,000,000 samples, 3 features": {"n_samples": 2_000_000, "n": 3},
    "768 features": {"n_samples": 5000, "n": 768},
}
_GRADIENT = _SPHERE_SHAPES | {
    "float32": {"dtype": "float32"},
    "1 sample": {"n_samples": 1},
    "20,000 samples, 30 features": {"n_samples": 20_000, "n": 30},
    "200,000 samples, 100 features": {"n_samples": 200_000, "n": 100},
}
_SOLVED = {
    "base": {},
    "3 features": {"n": 3},
    "2,000 samples, 10 features": {"n_samples": 2000, "n": 10},
}
_NETWORK = {"n_samples": 3000, "n": 64, "h": 300, "peers": ("NumPy",)}
_NETWORK_SHAPES = {
    "base": {},
    "64 samples": {"n_samples": 64},
    "3 features": {"n": 3},
    "768 features": {"n": 768},
    "16,384 atoms": {"h": 16_384, "n_samples": 500},
}
_FITS = {
    "DictionaryLearning": {"name": "DictionaryLearning", "max_iter": 10, "fit_algorithm": "cd"},
    "MiniBatchDictionaryLearning": {
        "name": "MiniBatchDictionaryLearning",
        "max_iter": 10,
        "fit_algorithm": "cd",
    },
    "dict_learning": {"name": "dict_learning", "max_iter": 10, "method": "cd"},
    "dict_learning_online": {"name": "dict_learning_online", "max_iter": 10, "method": "cd"},
}

_GROUPS = [
    ("omp", cases.encode, "objective", _CODING | {"method": "omp"}, _OMP),
    (
        "lasso",
        cases.encode,
        "objective",
        _CODING | {"method": "lasso"},
        _CODING_SHAPES | {"positive": {"positive": True}},
    ),
    ("lars", cases.encode, "objective", _CODING | {"method": "lars"}, _FEW),
    (
        "soft_threshold",
        cases.encode,
        "objective",
        _CODING | {"method": "soft_threshold", "peers": ()},
        _FEW,
    ),
    (
        "learn",
        cases.learn,
        "held-out objective",
        {"n_samples": 15_000, "n": 64, "h": 100, "k": 4, "ladder": True},
        _LEARNING,
    ),
    (
        "SparseCoder",
        cases.transform,
        "objective",
        _CODING,
        {"base": {}, "1 sample": {"n_samples": 1, "peers": ("SPAMS", "scikit-learn")}},
    ),
    (
        "fit",
        cases.fit,
        "objective",
        {"n_samples": 1000, "n": 20, "h": 40, "k": 3, "peers": ("scikit-learn",)},
        _FITS,
    ),
    (
        "fit",
        cases.complete,
        "atom error",
        {"n_samples": 20_000, "n": 20},
        {"CompleteDictionaryLearning": {}},
    ),
    (
        "value_and_gradient",
        sphere.value_and_gradient,
        "error",
        _SPHERE | {"peers": ("NumPy",)},
        _GRADIENT,
    ),
    ("hessian", sphere.hessian, "error", _SPHERE | {"at_minimiser": False}, _SPHERE_SHAPES),
    ("minimize", sphere.minimize, "distance", _SPHERE, _SOLVED),
    ("recover", sphere.recover, "atom error", _SPHERE, _SOLVED),
    ("proxy_gradient", autoencoder.proxy_gradient, "error", _NETWORK | {"k": 6}, _NETWORK_SHAPES),
    ("Loss.gradient", autoencoder.exact_gradient, "error", _NETWORK, _NETWORK_SHAPES),
    ("decompose", autoencoder.decompose, "error", _NETWORK | {"k": 6}, _NETWORK_SHAPES),
    (
        "patches",
        cases.round_trip,
        "error",
        {"side": 300},
        {"5 × 5": {"size": 5}, "16 × 16": {"size": 16}},
    ),
    ("denoise", image.denoise, "−PSNR", {"name": "coins"}, {"300 × 300": {"side": 300}}),
    (
        "inpaint",
        image.inpaint,
        "−PSNR",
        {"name": "coins", "side": 300},
        {damage: {"damage": damage} for damage in ("scattered", "scratches")},
    ),
]
CELLS = [cell for group in _GROUPS for cell in _around(*group)]
