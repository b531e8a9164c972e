"""Theorem 3.2 as h grows with the incoherence exponent ξ fixed: the coherence is h^−ξ.

The theorem bounds ‖e‖/α by h^(p − ξ), for k = h^p nonzeros, and the action error through it.
"""

import math
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from fastdl import autoencoder, datasets

XI, P, DELTA = 0.25, 0.12, 0.5
# The paper's second moment. At 1, λ₁ would cancel the leading term of α, and the ratio would grow.
M2 = 256.0**-2


def measure(h, rng):
    """The mean ‖e‖/α at distance `DELTA` from the atoms, and the trained action error."""
    coherence, k = h**-XI, math.ceil(h**P)
    n = math.ceil(4 / coherence**2)  # The coherence is μ/√n, with μ = 2.
    truth = datasets.incoherent_dictionary(h, n, coherence, random_state=rng)
    codes = datasets.fixed_sparsity_codes(80 * h, h, k, random_state=rng)
    weights = truth + DELTA * datasets.random_dictionary(h, n, random_state=rng)
    constants = autoencoder.paper_constants(h, k, m1=0, coherence=coherence, delta=DELTA)
    alpha, _, error = autoencoder.decompose(
        weights, truth, codes, m1=0, m2=M2, formula="published", **constants
    )
    samples = (codes @ truth).astype(np.float32)
    found = autoencoder.train(samples, h, supports=codes, random_state=rng).dictionary
    # The loss cannot tell a row from its negative.
    found *= np.sign(np.einsum("ij,ij->i", found, truth))[:, None]
    tests = datasets.fixed_sparsity_codes(1000, h, k, random_state=rng)
    ratio = np.mean(np.linalg.norm(error, axis=1) / np.abs(alpha))
    action = autoencoder.action_error(found, truth, tests).mean()
    print(f"h {h:5}  n {n:4}  k {k}  |e|/alpha {ratio:.3g}  action error {action:.4f}")
    return ratio, action


def main(folder=Path("output"), sizes=(384, 512, 640, 768, 1024)):
    rng = np.random.default_rng(0)
    curves = np.transpose([measure(h, rng) for h in sizes])
    titles = f"‖e‖/α at distance {DELTA} from the atoms", "action error after training on supports"
    figure = Figure(figsize=(10, 4), layout="constrained")
    for ax, curve, title in zip(figure.subplots(1, 2), curves, titles, strict=True):
        ax.loglog(sizes, curve, "o-", label="measured")
        ax.loglog(sizes, curve[0] * np.divide(sizes, sizes[0]) ** (P - XI), "--", label="h^(p − ξ)")
        ax.set(title=title, xlabel=f"atoms h (ξ = {XI}, p = {P})")
        ax.set_xticks(sizes, labels=sizes)
        ax.set_xticks([], minor=True)
        ax.legend()
    folder.mkdir(exist_ok=True)
    figure.savefig(folder / "autoencoder_scaling.png")
    return curves


if __name__ == "__main__":
    main()
