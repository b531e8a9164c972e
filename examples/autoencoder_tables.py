"""Tables 1 to 3 of Rangamani et al. (2017), with the baseline that the paper leaves out.

The gains match the paper's, but a random dictionary gains nearly as much, and the rows end far
from their atoms (|cos|). The last table shows what `train` finds in the same 4,750 samples.
"""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from fastdl import autoencoder, datasets, metrics

SIZES, POWERS = (256, 512, 1024, 2048, 4096), (0.2, 0.3, 0.4, 0.5)
N_TRAIN = 4750
# Each table's distance from the start to the atoms, and the paper's gains by h and p.
DISTANCES = {1: (15, 15), 2: (2, 2), 3: (2, 26)}
PAPER = {
    1: "91.6 91.8 91.8 91.8  90.7 91.0 90.9 90.9  90.6 90.7 90.7 90.6  90.6 90.6 90.6 90.6"
    "  90.5 90.6 90.6 90.9",
    2: "36.7 38.0 37.8 38.8  31.7 34.9 31.3 32.0  29.3 29.9 29.7 29.8  30.7 30.1 29.9 29.7"
    "  29.1 29.1 29.3 41.6",
    3: "92.1 92.2 92.1 92.1  91.3 91.4 91.3 91.3  90.9 91.1 91.1 91.2  91.0 91.0 91.0 91.0"
    "  90.9 91.1 91.0 91.4",
}


def published(table, h, p):
    return float(PAPER[table].split()[SIZES.index(h) * len(POWERS) + POWERS.index(p)])


def aligned_cosine(weights, truth):
    return np.abs(np.einsum("ij,ij->i", weights, truth)).mean()


def one_run(problem, constants, distances, rng):
    """The descent's gain, a random dictionary's gain, and the mean |cos| of rows and atoms."""
    samples, truth, codes = problem
    direction, blind = (datasets.random_dictionary(*truth.shape, random_state=rng) for _ in "ab")
    start = truth + rng.integers(*distances, size=(len(truth), 1), endpoint=True) * direction
    # The paper stops after 100 steps, converged or not.
    found = autoencoder.full_batch_descent(
        samples[:N_TRAIN],
        start,
        codes[:N_TRAIN],
        **constants,
        callback=lambda state: state["n_iter"] == 100,
    ).dictionary
    before, *after = (np.linalg.norm(codes[N_TRAIN:] @ (w - truth)) for w in (start, found, blind))
    return *(100 * (1 - error / before) for error in after), aligned_cosine(found, truth)


def trained(problem):
    """The mean |cos| that `train` reaches with the supports, as the paper has them, and blind."""
    samples, truth, codes = problem
    arguments = samples[:N_TRAIN].astype(np.float32), len(truth)
    options = {"random_state": 0, "callback": lambda state: state["n_iter"] == 25}
    known = autoencoder.train(*arguments, supports=codes[:N_TRAIN], **options).dictionary
    blind = autoencoder.train(*arguments, **options).dictionary
    return aligned_cosine(known, truth), metrics.match_atoms(blind, truth).cosine.mean()


def cell(h, p, n_runs):
    """Each table's mean of `one_run`, and `trained` on the last run's data."""
    rng, runs = np.random.default_rng([h, round(10 * p)]), []
    for _ in range(n_runs):
        problem = _, truth, codes = datasets.autoencoder_problem(h, p, random_state=rng)
        constants = autoencoder.paper_constants(
            h, codes.nnz // codes.shape[0], m1=-(h**-1.5), coherence=metrics.coherence(truth)
        )
        runs.append([one_run(problem, constants, span, rng) for span in DISTANCES.values()])
    return dict(zip(DISTANCES, np.mean(runs, axis=0), strict=True)), trained(problem)


def main(folder=Path("output"), sizes=SIZES, powers=POWERS, n_runs=3):
    cells = {(h, p): cell(h, p, n_runs) for h in sizes for p in powers}
    gaps = {}
    for table, (low, high) in DISTANCES.items():
        print(f"\nTable {table}: start at distance {low}" + (f" to {high}" if high > low else ""))
        print("    h    p   paper   here  random  |cos|")
        for (h, p), (tables, _) in cells.items():
            paper, (gain, baseline, cosine) = published(table, h, p), tables[table]
            gaps[table] = max(gaps.get(table, 0), abs(gain - paper))
            print(f"{h:5} {p:4} {paper:7.1f} {gain:6.1f} {baseline:7.1f} {cosine:6.2f}")
        print(f"Largest gap to the paper: {gaps[table]:.2f}")
    print("\nMean |cos| of train from a random start\n    h    p  supports  blind")
    for (h, p), (_, (known, blind)) in cells.items():
        print(f"{h:5} {p:4} {known:9.3f} {blind:6.3f}")

    figure = Figure(figsize=(10, 4.5), layout="constrained")
    ax, labels = figure.subplots(), [f"{h}, {p}" for h, p in cells]
    cosines = [(*reached, tables[2][2]) for tables, reached in cells.values()]
    ax.plot(labels, cosines, "o", label=["train with supports", "train, blind", "paper, table 2"])
    ax.set(xlabel="h, p", ylabel="mean |cos| with the true atoms", ylim=(0, 1.05))
    ax.tick_params("x", rotation=60)
    figure.legend(loc="outside upper center", ncols=3)
    folder.mkdir(exist_ok=True)
    figure.savefig(folder / "autoencoder_tables.png")
    return gaps


if __name__ == "__main__":
    main()
