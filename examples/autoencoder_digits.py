"""The paper's two networks, trained with RMSProp on handwritten sixes and sevens."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import load_digits

from fastdl import autoencoder

N_TEST, N_SHOWN = 60, 10


def fit(training, n_atoms, learning_rate=0.03, **options):
    # The aim is to reconstruct, not to find sparse atoms, so there is no bias and no unit is moved.
    # Long steps would switch every unit off at once, since all digits point much the same way.
    plain = {
        "relative_bias": 0.0,
        "mirrored": False,
        "reseed": False,
        "learning_rate": learning_rate,
    }
    return autoencoder.train(
        training, n_atoms, optimizer="rmsprop", random_state=0, **plain, **options
    )


def reconstruct(result, test):
    network, weights = autoencoder.Loss(test, **result.network), result.dictionary
    return network.decode(weights, network.encode(weights)) / result.network["scale"]


def main(folder=Path("output"), n_atoms=256):
    images, labels = load_digits(return_X_y=True)
    images = np.random.default_rng(0).permutation(images[np.isin(labels, (6, 7))])
    test, training = images[:N_TEST], images[N_TEST:]
    first = fit(training, n_atoms)
    # A pixel that starts negative would get no gradient, so the second starts from the first,
    # with steps short enough to keep what that has learned.
    second = fit(training, n_atoms, 0.003, output_relu=True, init=first.dictionary)
    rows = {
        "held-out digits": test,
        "one ReLU layer": reconstruct(first, test),
        "with a ReLU on the output": reconstruct(second, test),
    }
    errors = [np.linalg.norm(row - test) / np.linalg.norm(test) for row in rows.values()]
    figure = Figure(figsize=(10, 4.2), layout="constrained")
    for ax, (title, row), error in zip(figure.subplots(3), rows.items(), errors, strict=True):
        title += f": relative error {error:.3f}" if error else ""
        print(title)
        ax.imshow(np.hstack(row[:N_SHOWN].reshape(-1, 8, 8)), cmap="gray_r", vmin=0, vmax=16)
        ax.set(title=title, xticks=[], yticks=[])
    folder.mkdir(exist_ok=True)
    figure.savefig(folder / "autoencoder_digits.png")
    return errors[1:]


if __name__ == "__main__":
    main()
