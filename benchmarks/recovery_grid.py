"""The worst atom error of default `recover` over sizes, sparsities and seeds.

Run it as ``python -m benchmarks.recovery_grid``.
"""

from fastdl import datasets, metrics, sphere

THETAS = 0.03, 0.1, 0.3, 0.5


def error(n, theta, condition, seed):
    truth = datasets.random_dictionary(n, condition=condition, random_state=seed)
    codes = datasets.bernoulli_gaussian_codes(1000 * n, n, theta, random_state=1000 + seed)
    result = sphere.recover(codes.toarray() @ truth, random_state=2000 + seed)
    return metrics.atom_error(result.dictionary, truth)


if __name__ == "__main__":
    print("| n | condition |", " | ".join(f"θ = {theta}" for theta in THETAS), "|")
    print("|---" * (2 + len(THETAS)) + "|")
    for condition in (5, 1000):
        for n in (10, 30, 100):
            worst = (
                max(error(n, theta, condition, seed) for seed in range(20)) for theta in THETAS
            )
            print(f"| {n} | {condition} |", " | ".join(f"{e:.0e}" for e in worst), "|", flush=True)
