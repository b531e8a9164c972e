"""Recover a planted dictionary, then learn two from the patches of a photograph."""

import time
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy.fft import dctn
from sklearn.datasets import load_sample_image

from fastdl import datasets, image, metrics, plot, sphere


def timed_recover(samples, **options):
    start = time.perf_counter()
    result = sphere.recover(samples, random_state=0, **options)
    return result, f"{time.perf_counter() - start:.2f} s, {result.n_iter} iterations"


def planted(n):
    truth = datasets.random_dictionary(n, condition=5, random_state=0)
    samples = datasets.bernoulli_gaussian_codes(1000 * n, n, 0.3, random_state=1) @ truth
    print(f"A planted {n} × {n} dictionary, from {len(samples):,} samples")
    for run in ("first call, which loads or compiles the kernels", "second call"):
        result, cost = timed_recover(samples)
        print(f"  {run}: {cost}")
    print(f"  largest atom error: {metrics.atom_error(result.dictionary, truth):.1e}")


def photograph(n_patches, path):
    grey = load_sample_image("china.jpg").mean(axis=2)
    patches = image.extract_patches(
        grey, 8, max_patches=2 * n_patches, remove_mean=True, random_state=0
    )
    train, held_out = np.split(np.random.default_rng(0).permutation(patches), 2)
    print(f"{len(train):,} patches of 8 × 8 pixels from a photograph")
    basis, cost = timed_recover(train, orthogonal=True)
    cosines = dctn(held_out.reshape(-1, 8, 8), axes=(1, 2), norm="ortho")
    ratio = np.abs(held_out @ basis.filters.T).sum() / np.abs(cosines).sum()
    print(f"  orthogonal: {cost}; held-out l1 norm {ratio:.3f} of the DCT's")
    general, cost = timed_recover(train)
    print(f"  general: {cost}; condition number {np.linalg.cond(general.dictionary):.1f}")

    figure = Figure(figsize=(9, 4.8), layout="constrained")
    results = {"orthogonal": basis, "general": general}
    for ax, (title, result) in zip(figure.subplots(1, 2), results.items(), strict=True):
        plot.atoms(result.dictionary, ax=ax).set_title(title)
    figure.savefig(path)
    print(f"The atoms are in {path}")


def main(n=100, n_patches=100_000, folder=Path("output")):
    folder.mkdir(exist_ok=True)
    planted(n)
    photograph(n_patches, folder / "atoms.png")


if __name__ == "__main__":
    main()
