"""The code, the coverage and the links of the README, the docs and the tutorials."""

import re
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import nbformat
import pytest
import torch

import advt_lib as advt
from advt_lib.attacks import ATTACKS
from advt_lib.data import DATASETS
from advt_lib.decompositions import METHODS
from advt_lib.denoisers import DENOISERS
from advt_lib.pipeline import STEPS
from advt_lib.pipeline.settings import get_setting_fields

ROOT = Path(__file__).parents[1]
PAGE_PATHS = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PAGES = {path.name: path.read_text() for path in PAGE_PATHS}
TUTORIAL_PATHS = sorted(ROOT.glob("notebooks/tutorials/*.ipynb"))
EXPECTED_OUTPUTS = {"guide.md": {"runs", "figures"}, "own.md": {"defense.safetensors"}}


def extract_code_samples(markdown):
    return re.findall(r"```python\n(.*?)```", markdown, re.DOTALL)


@pytest.fixture
def restore_registries():
    """Remove the entries that a code sample registers."""
    with ExitStack() as stack:
        for registry in (ATTACKS, DATASETS, DENOISERS, METHODS, STEPS):
            stack.enter_context(mock.patch.dict(registry))
        yield


@pytest.mark.usefixtures("restore_registries")
@pytest.mark.parametrize("page", [name for name in PAGES if extract_code_samples(PAGES[name])])
def test_code_samples_run_and_write_only_expected_files(page, workspace):
    namespace = {"__name__": "sample"}
    for sample in extract_code_samples(PAGES[page]):
        exec(sample, namespace)
    assert {path.name for path in workspace.iterdir()} == EXPECTED_OUTPUTS.get(page, set())


@pytest.mark.parametrize("path", TUTORIAL_PATHS, ids=lambda path: path.stem)
def test_tutorial_and_its_solutions_run(path, workspace):
    cells = nbformat.read(path, 4).cells
    code_cells = [cell.source for cell in cells if cell.cell_type == "code"]
    markdown = "\n".join(cell.source for cell in cells if cell.cell_type == "markdown")
    solutions = extract_code_samples(markdown)
    assert solutions
    namespace = {"__name__": "tutorial"}
    with torch.random.fork_rng([]):
        for code in (*code_cells, *solutions):
            exec(code, namespace)
    assert not list(workspace.iterdir())


def test_every_setting_is_documented():
    documented = set(re.findall(r"\| `(\w+)` \|", PAGES["pipeline.md"]))
    assert set(get_setting_fields()) - documented == set()


def test_every_public_name_is_documented():
    # Whole identifiers are compared, so `train_gan` does not count for `train`.
    documented = set(re.findall(r"`(?:advt\.)?(\w+)[`(]", PAGES["api.md"]))
    assert set(advt.__all__) - documented == set()


@pytest.mark.parametrize("path", PAGE_PATHS, ids=lambda path: path.name)
def test_relative_links_resolve(path):
    links = re.findall(r"\]\((?!http)([^)#]+)", PAGES[path.name])
    assert [link for link in links if not (path.parent / link).exists()] == []
