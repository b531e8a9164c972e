"""The sphere's examples, at small sizes."""

import re

from examples import demo, landscape, phase_transition


def test_demo(tmp_path, capsys):
    demo.main(n=8, n_patches=3000, folder=tmp_path)
    assert float(re.search(r"atom error: (\S+)", capsys.readouterr().out)[1]) < 1e-10
    assert (tmp_path / "atoms.png").exists()


def test_landscape(tmp_path, capsys):
    landscape.main(20_000, tmp_path)
    assert "positive radial slope: at 100%" in capsys.readouterr().out
    assert (tmp_path / "landscape.png").exists()


def test_phase_transition(tmp_path):
    phase_transition.main((4, 6), 1, tmp_path)
    assert (tmp_path / "phase_transition.png").exists()
