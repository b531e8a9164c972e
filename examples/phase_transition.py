"""How many nonzeros the sphere tolerates, beside the convex relaxation.

The dictionary is the identity, each of 5 n² log n samples has k nonzeros, and a method succeeds if
it ends within μ of a signed axis. The sphere holds up to k proportional to n; the relaxation, which
fixes one entry of ``samples @ q`` to 1, breaks down from about √n.
"""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy.optimize import linprog
from tqdm import tqdm

from fastdl import datasets, sphere

MU = 0.01


def on_the_sphere(samples, rng):
    return sphere.minimize(samples, MU, random_state=rng).q


def by_relaxation(samples, rng):
    """min ‖samples @ q‖₁ subject to y · q = 1 for a random sample y, solved through its dual."""
    count, n = samples.shape
    dual = linprog(
        np.append(np.zeros(count), -1),
        A_eq=np.column_stack([samples.T, -rng.choice(samples)]),
        b_eq=np.zeros(n),
        bounds=[(-1, 1)] * count + [(None, None)],
        options={"presolve": False},
    )
    return dual.eqlin.marginals / np.linalg.norm(dual.eqlin.marginals)


def main(sizes=(5, 10, 15, 20, 25, 30), n_trials=5, folder=Path("output")):
    rng = np.random.default_rng(0)
    methods = {"trust region on the sphere": on_the_sphere, "convex relaxation": by_relaxation}
    sparsities = np.arange(1, max(sizes) + 1, 2)
    cells = [(i, j) for i, k in enumerate(sparsities) for j, n in enumerate(sizes) if k <= n]
    rates = np.full((len(methods), len(sparsities), len(sizes)), np.nan)
    for i, j in tqdm(cells):
        n, k = sizes[j], sparsities[i]
        rates[:, i, j] = 0
        for _ in range(n_trials):
            count = int(5 * n * n * np.log(n))
            samples = datasets.fixed_sparsity_codes(count, n, k, random_state=rng).toarray()
            for rate, method in zip(rates, methods.values(), strict=True):
                off_axis = np.sort(np.abs(method(samples, rng)))[:-1]
                rate[i, j] += (np.linalg.norm(off_axis) < MU) / n_trials

    figure = Figure(figsize=(10, 4.5), layout="constrained")
    for ax, title, rate in zip(figure.subplots(1, 2), methods, rates, strict=True):
        mesh = ax.pcolormesh(sizes, sparsities, rate, vmin=0, vmax=1)
        ax.plot(sizes, np.sqrt(sizes), color="red", label="k = √n")
        ax.set(title=title, xlabel="features n", ylabel="nonzeros k")
        ax.legend(loc="upper left")
    figure.colorbar(mesh, label="share of trials that succeed")
    folder.mkdir(exist_ok=True)
    figure.savefig(folder / "phase_transition.png")


if __name__ == "__main__":
    main()
