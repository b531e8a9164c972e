"""Drawing minibatches, in a way that samples in chunks can serve ahead of time."""

from collections.abc import Iterator
from itertools import count, repeat
from typing import Any

import numpy as np

from fastdl._protocols import ReadsAhead


def random_rows(n_samples: int, size: int, rng: np.random.Generator) -> Any:
    """At most `size` rows from anywhere in the set, in order."""
    return np.sort(rng.choice(n_samples, min(size, n_samples), replace=False, shuffle=False))


def shuffled(n_samples: int, size: int, seed: int, first_step: int) -> Iterator[Any]:
    """The rows of each step. They depend only on its number, so a resumed fit draws the same."""
    for step in count(first_step):
        yield random_rows(n_samples, size, np.random.default_rng([seed, step]))


def in_order(n_samples: int, size: int, n_seen: int) -> Iterator[Any]:
    """Consecutive rows, round and round, after the first `n_seen`."""
    while True:
        first = n_seen % n_samples
        yield (rows := np.arange(first, min(first + size, n_samples)))
        n_seen += len(rows)


def locate(passes: Any, draws: Iterator[Any]) -> Iterator[tuple[Any, Any]]:
    """For each draw, passes that hold its samples, and their rows there."""
    if isinstance(passes, ReadsAhead):
        return passes.read_ahead(draws)
    return zip(repeat(passes), draws)
