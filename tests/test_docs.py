"""The manual against the code. Its examples run as doctests."""

import importlib
import inspect
import re

import pytest

from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
_, *SECTIONS = (ROOT / "docs/api.md").read_text("utf-8").split("\n## ")


@pytest.mark.parametrize("section", SECTIONS, ids=lambda section: section.split("`")[1])
def test_the_reference_lists_exactly_the_public_names(section):
    module = importlib.import_module(section.split("`")[1])
    first_cells = re.findall(r"^\| (`.*?) \|", section, re.MULTILINE)
    public = {name for name in module.__all__ if not inspect.ismodule(getattr(module, name))}
    assert set(re.findall(r"`(\w+)`", " ".join(first_cells))) == public


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]
