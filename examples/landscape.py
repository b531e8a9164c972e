"""Draw g(w) = f(w, √(1 − ‖w‖²)) for the identity dictionary, with its three regions.

Near the minimiser w = 0 it is strongly convex; farther out it slopes away from it; beyond that it
curves downwards along the radius. So every point offers a trust region a way to descend.
"""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from fastdl import datasets, sphere

N_FEATURES, MU = 3, 0.001
EDGES = [0, MU / (4 * 2**0.5), 1 / (20 * 5**0.5), (1 - 1 / (4 * N_FEATURES)) ** 0.5]
REGIONS = ["strongly convex", "positive radial slope", "negative radial curvature"]


def lift(w):
    return np.column_stack([w, np.sqrt(1 - (w * w).sum(axis=1))])


def along_rays(f, radii, angles):
    """The value, slope and curvature of g along rays from 0, each of shape (radii, angles)."""
    r, angle = (grid.reshape(-1, 1) for grid in np.meshgrid(radii, angles, indexing="ij"))
    direction = np.column_stack([np.cos(angle), np.sin(angle)])
    q = lift(r * direction)
    height = q[:, 2]
    velocity = np.column_stack([direction, -r[:, 0] / height])
    value, gradient = f.value_and_gradient(q)
    slope = (gradient * velocity).sum(axis=1)
    curvature = (f.hessian_vector(q, velocity) * velocity).sum(axis=1) - gradient[:, 2] / height**3
    return (each.reshape(len(radii), len(angles)) for each in (value, slope, curvature))


def main(n_samples=2_000_000, folder=Path("output")):
    codes = datasets.bernoulli_gaussian_codes(n_samples, N_FEATURES, 0.3, random_state=0)
    f = sphere.LogCosh(codes.toarray(), MU)
    figure = Figure(figsize=(14, 4.2), layout="constrained")
    surface, *profiles = figure.subplots(1, 3)

    radii, angles = np.linspace(0, EDGES[-1], 20), np.linspace(0, 2 * np.pi, 49)
    values, _, _ = along_rays(f, radii, angles)
    x, y = np.outer(radii, np.cos(angles)), np.outer(radii, np.sin(angles))
    figure.colorbar(surface.contourf(x, y, values, 20))
    surface.set(title="g(w)", xlabel="w₁", ylabel="w₂", aspect="equal")

    radii = np.geomspace(EDGES[1] / 10, EDGES[-1], 60)
    _, slopes, curvatures = along_rays(f, radii, np.linspace(0, np.pi, 12, endpoint=False))
    curves = {"radial slope": slopes, "radial curvature": curvatures}
    for ax, (title, curve) in zip(profiles, curves.items(), strict=True):
        ax.plot(radii, curve, color="black", linewidth=0.5)
        ax.axhline(0, color="grey")
        for i, name in enumerate(REGIONS):
            ax.axvspan(max(EDGES[i], radii[0]), EDGES[i + 1], color=f"C{i}", alpha=0.2, label=name)
        ax.set(title=f"{title}, on 12 rays", xlabel="‖w‖", xscale="log")
    profiles[1].set_yscale("symlog", linthresh=0.1)
    profiles[0].legend()

    for i, holds in enumerate((curvatures > 0, slopes > 0, curvatures < 0)):
        inside = (radii > EDGES[i]) & (radii <= EDGES[i + 1])
        print(f"{REGIONS[i]}: at {holds[inside].mean():.0%} of the points in its region")
    folder.mkdir(exist_ok=True)
    figure.savefig(folder / "landscape.png")


if __name__ == "__main__":
    main()
