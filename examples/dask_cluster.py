"""Learn from a Zarr store on a local Dask cluster, with a checkpoint. Needs Zarr and Dask."""

import tempfile
from pathlib import Path

import dask
import dask.array as da
from distributed import Client

import fastdl
from fastdl import datasets, metrics


def planted_block(truth, n_rows, seed):
    return datasets.fixed_sparsity_codes(n_rows, len(truth), 3, random_state=seed) @ truth


def main(n_rows=100_000, n_chunks=8):
    truth = datasets.random_dictionary(64, 32, random_state=0)
    cluster = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": "127.0.0.1:0"}
    with Client(host="127.0.0.1", **cluster), tempfile.TemporaryDirectory() as folder:
        blocks = [dask.delayed(planted_block)(truth, n_rows, seed) for seed in range(n_chunks)]
        store = Path(folder) / "samples.zarr"
        da.concatenate([da.from_delayed(each, (n_rows, 32), float) for each in blocks]).to_zarr(
            store
        )
        samples = da.from_zarr(store)

        # If this run is killed, the same two lines take it up where it stopped.
        checkpoint = fastdl.Checkpoint(Path(folder) / "fit.npz")
        result = fastdl.learn(
            samples, 64, n_nonzero=3, state=checkpoint.state, callback=checkpoint, random_state=0
        )
        print(f"found {metrics.recovery_rate(result.dictionary, truth):.0%} of the atoms")

        codes = fastdl.omp(samples, result.dictionary, 3)  # Lazy: nothing is read yet.
        print(f"the first 1,000 codes have {codes[:1000].compute().nnz:,} nonzeros")


if __name__ == "__main__":
    main()
