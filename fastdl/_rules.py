"""A user's coding options as the rule that a backend takes: checked, with defaults filled in."""

from typing import Any

from fastdl import _validation as check
from fastdl._protocols.coding import Lars, Lasso, Omp, Rule, Threshold

RULES: dict[str, Any] = {"omp": Omp, "lasso": Lasso, "lars": Lars, "soft_threshold": Threshold}


def check_names(method: str, options: dict[str, Any]) -> None:
    """Refuse an unknown method, or options that it does not take."""
    known = RULES[check.choice(method, "method", RULES)]._fields
    if unknown := sorted(options.keys() - known):
        raise TypeError(f"{method} takes {', '.join(known)}, but not {', '.join(unknown)}")


def make_rule(method: str, n_features: int, options: dict[str, Any]) -> Rule:
    """The rule of a method in `RULES`. An option that is None or absent takes its default."""
    positive = _flag(options, "positive")
    if method in ("lasso", "soft_threshold"):
        alpha = check.number(options.get("alpha"), "alpha", at_least=0)
        if method == "lasso":
            return Lasso(alpha, _amount(options, "l2"), positive)
        return Threshold(alpha, positive)
    n_nonzero: Any = options.get("n_nonzero")
    if n_nonzero is not None:
        n_nonzero = check.integer(n_nonzero, "n_nonzero")
    elif options.get("tol") is None:
        n_nonzero = max(n_features // 10, 1)
    if method == "lars":
        return Lars(n_nonzero, positive)
    order_recursive = _flag(options, "order_recursive")
    if positive and order_recursive:
        raise ValueError("positive and order_recursive cannot be combined")
    return Omp(n_nonzero, _amount(options, "tol"), positive, order_recursive)


def _flag(options: dict[str, Any], name: str) -> bool:
    value = options.get(name)
    return value is not None and check.flag(value, name)


def _amount(options: dict[str, Any], name: str) -> float:
    value = options.get(name)
    return 0.0 if value is None else check.number(value, name, at_least=0)
