"""log cosh t and its derivatives from ``e = exp(−2|t|)`` and ``m = e − 1``, without cancellation.

Each backend finds `e` and `m` in its own way, both to full relative precision.
"""

import math
from typing import Any

from numba.extending import register_jitable

from fastdl._protocols.sphere import QUARTIC, TRUNCATED

_formula = register_jitable(forceinline=True, error_model="numpy", fastmath={"contract"})


@_formula
def _atanh_ratio(s: Any) -> Any:
    """``atanh(s) / s`` for ``|s| ≤ 1/3``. Unlike a call to log1p, the series vectorises."""
    real = type(s)
    x = s * s
    xx = x * x
    even = odd = real(0)
    for k in range(29, 0, -4):  # Two interleaved halves, to halve the chain of dependent steps.
        even = even * xx + real(1 / k)
        odd = odd * xx + real(1 / (k + 2))
    return even + odd * x


@_formula
def value(z: Any, mu: Any, m: Any) -> Any:
    """``μ log cosh(z / μ)``."""
    real = type(z)
    # Near zero it is atanh(m² / (2 (2 + m)² − m²)), and elsewhere |t| + 2 atanh(m / (4 + m)).
    near = m > real(-0.8)
    ratio = m / (real(8) + m * (real(8) + m) if near else real(4) + m)
    factor = m if near else real(2)
    series = (mu * factor) * ratio * _atanh_ratio(m * ratio if near else ratio)
    return series if near else abs(z) + series


@_formula
def slope(z: Any, m: Any) -> Any:
    """``tanh t``, where `z` has the sign of t."""
    return math.copysign(m / (type(z)(2) + m), z)


@_formula
def curvature(e: Any) -> Any:
    """``sech² t``."""
    real = type(e)
    return real(4) * e / ((real(1) + e) * (real(1) + e))


@_formula
def polynomial_terms(contrast: int, t: Any) -> tuple[Any, Any, Any]:
    """φ, φ' and φ'' at t, for the contrasts other than log cosh."""
    real = type(t)
    if contrast == TRUNCATED:
        inside = real(1) if abs(t) < real(1) else real(0)
        return real(0.5) * (inside * t) * t, inside * t, inside
    if contrast == QUARTIC:
        return real(0.25) * (t * t) * (t * t), t * t * t, real(0)
    return real(0.5) * t * t, t, real(0)
