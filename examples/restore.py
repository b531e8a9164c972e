"""Denoise and inpaint a colour photograph, and draw the atoms learned from it."""

import time
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import load_sample_image

from fastdl import image, plot


def psnr(pixels, clean):
    return 10 * np.log10(255**2 / np.mean((pixels - clean.astype(float)) ** 2))


def timed(function, *args):
    start = time.perf_counter()
    result = function(*args, channel_axis=-1)
    print(f"{function.__name__}: {time.perf_counter() - start:.2f} s")
    return result


def main(side=320, folder=Path("output")):
    clean = load_sample_image("china.jpg")[60 : 60 + side, 40 : 40 + side]
    rng = np.random.default_rng(0)

    noisy = rng.normal(clean, 25).round().clip(0, 255).astype(np.uint8)
    print("Noise of 25, estimated at", image.estimate_sigma(noisy, channel_axis=-1).round(1))
    print("The first step also loads or compiles the kernels")
    atoms = timed(image.learn_dictionary, noisy)
    denoised = timed(image.denoise, noisy)

    row, column = np.indices((side, side))
    observed = (rng.random((side, side)) < 0.5) & ((row + 2 * column) % 120 >= 8)
    damaged = clean * observed[..., None]
    inpainted = timed(image.inpaint, damaged, observed)

    figure = Figure(figsize=(12, 8.4), layout="constrained")
    axes = figure.subplot_mosaic(
        [["clean", "noisy", "denoised"], ["atoms", "damaged", "inpainted"]]
    )
    plot.atoms(atoms[:256], ax=axes["atoms"]).set_title("atoms learned from the noisy image")
    pictures = {"noisy": noisy, "denoised": denoised, "damaged": damaged, "inpainted": inpainted}
    for name, pixels in ({"clean": clean} | pictures).items():
        title = f"{name}: {psnr(pixels, clean):.1f} dB" if name in pictures else name
        axes[name].imshow(pixels)
        axes[name].set_title(title)
        axes[name].set_axis_off()
        if name in pictures:
            print(title)
    folder.mkdir(exist_ok=True)
    figure.savefig(folder / "restore.png")
    print(f"The pictures are in {folder / 'restore.png'}")


if __name__ == "__main__":
    main()
