"""The script that compares shapes, on tiny cells whose peers need only NumPy."""

import numba
import pytest

from benchmarks import compare, grid, grid_cases
from benchmarks.grid_cells import CELLS, Cell
from benchmarks.workload import Case


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr(compare, "SETTLE_SECONDS", 0)


def test_a_row_has_equal_qualities_and_states_the_peers_share():
    size = {"method": "omp", "n_samples": 40, "n": 8, "h": 12, "k": 2}
    cell = Cell("tiny", grid_cases.encode, size, "objective", ("NumPy",), share=2, serial=True)
    threads = numba.get_num_threads()
    name, _, peer, _, _, _, ours, theirs = grid.measure(cell, 1e-9).strip("| ").split(" | ")
    assert (name, peer) == ("tiny", "NumPy, timed on 1/2")
    assert ours == theirs
    assert 0 < float(ours) < 0.1
    assert numba.get_num_threads() == threads


def test_a_wrong_peer_is_passed_over_or_marked():
    peers = {"wrong": lambda: lambda: 2.0, "right": lambda: lambda: sum(range(999)) * 0 + 1.0}

    def row(*names):
        return grid.measure(Cell("", lambda: Case(lambda: 1, float, peers), {}, "", names), 1e-9)

    assert "| right |" in row()
    assert row("wrong").endswith("| 1 | 2 (worse) |")


def test_a_serial_cell_is_warmed_up_on_one_thread():
    threads = []

    def run():
        threads.append(numba.get_num_threads())
        return 1

    grid.measure(Cell("", lambda: Case(run, float, {"": lambda: run}), {}, "", serial=True), 1e-9)
    assert set(threads) == {1}


def test_cells_have_distinct_names():
    assert len({cell.name for cell in CELLS}) == len(CELLS)
