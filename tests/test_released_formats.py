"""Files that release 0.4.0 wrote are still found and read."""

import json
import shutil
import zipfile
from dataclasses import dataclass
from pathlib import Path

import optuna
import pandas as pd
import pytest
import torch
from torch import nn

import advt_lib as advt
from advt_lib import store
from advt_lib.core.key_names import KEY_NAMES, declare_key_names
from advt_lib.execution import Job, JobType, run_plan
from advt_lib.execution.fingerprint import compute_digest
from advt_lib.extensions.latent.plans import plan_perturbations, plan_refinement
from advt_lib.models import Classifier

FIXTURES = Path(__file__).parent / "fixtures" / "v0.4.0"
MANIFEST = json.loads((FIXTURES / "manifest.json").read_text())
# The attackers of 0.4.0 were weaker, so its evaluations are readable, but must not be used.
SUPERSEDED_KINDS = {"white-box", "score", "gradient-check"}


@pytest.fixture
def experiment(workspace, monkeypatch):
    """The experiment of the fixture's store."""
    with zipfile.ZipFile(FIXTURES / "store.zip") as archive:
        archive.extractall("runs/store")
    monkeypatch.setattr(optuna, "__version__", MANIFEST["optuna"])
    return advt.Experiment("demo", "mnist-5k", "Linf", MANIFEST["eps"], **MANIFEST["settings"])


@pytest.fixture
def loaded_files(monkeypatch):
    """The set of the store's files that are loaded."""
    files, load = set(), store.load
    monkeypatch.setattr(store, "load", lambda path: files.add(path) or load(path))
    return files


def test_every_job_kind_is_found(experiment, loaded_files, monkeypatch):
    monkeypatch.setattr(Job, "execute", lambda job, *_: pytest.fail(f"{job.type.kind} is missing"))
    for step in ("tune", "tune-authors", "baselines", "latent", "adversarial"):
        experiment.get(step)
    experiment.measured("certificates")

    classifier, other = experiment.classifier(0), experiment.classifier(1)
    (x, y), threat, options = (
        experiment.images("test"),
        experiment.threat,
        {"store": experiment.store},
    )
    advt.attack("fused", classifier, x, y, threat, others=[other], **options)
    advt.attack("pgd", classifier, x, y, threat, steps=2, target=3, **options)
    recipe = advt.GanRecipe(steps=2, width=2, depth=2, batch_size=4)
    gan = advt.train_gan(classifier, experiment.data.train.tensors(6)[0], threat, recipe, **options)
    advt.tune(classifier, x, y, threat, space=[gan.denoiser], attack="fgsm", **options)
    # The other jobs of the step "transfer" have a Tucker approximation as input, which is rounded
    # differently on other CPUs.
    latent, inputs = experiment.get("latent")[0], (x[:2], y[:2], threat, 0)
    run_plan(plan_perturbations(latent.classifiers, *inputs), **options)
    run_plan(plan_refinement(latent, 0 * x[:2], *inputs), **options)

    kinds = {path.name for path in experiment.store.iterdir()}
    assert len(kinds) == 14
    # "timing" belongs to an evaluation, which the next test runs.
    assert {file.parent.name for file in loaded_files} == kinds - SUPERSEDED_KINDS - {"timing"}


def test_evaluation_is_repeated_and_replaces_the_rows(experiment, loaded_files):
    released_files = set(experiment.store.glob("*/*"))
    directory = Path("figures", MANIFEST["run_name"])
    before = advt.Results(shutil.copytree(FIXTURES / "results", directory)).table()
    results = experiment.publish()
    assert results.folder.samefile(directory)

    reused_kinds = {file.parent.name for file in loaded_files & released_files}
    assert "timing" in reused_kinds
    assert not reused_kinds & SUPERSEDED_KINDS
    new_kinds = {file.parent.name for file in set(experiment.store.glob("*/*")) - released_files}
    assert new_kinds == {"attack", "informed-transfer", *SUPERSEDED_KINDS}

    keys = ["fold", "defense", "setting_rank", "attacker", "attack", "mode"]
    rows = before.merge(results.table(), "left", keys, suffixes=("_before", ""), validate="1:1")
    is_unchanged = rows.attacker.isin(["clean", "unaware", "certified"])
    assert (rows.accuracy == rows.accuracy_before)[is_unchanged].all()
    assert (rows.accuracy <= rows.accuracy_before).all()
    assert rows.query("defense == 'tensor'").draws.eq(1).all()


def test_every_stored_file_is_read(experiment):
    files = list(experiment.store.glob("*/*"))
    assert len(files) > 200
    assert {store.read(file)["origin"]["versions"]["advt"] for file in files} == {"0.4.0"}


def test_results_csv_is_read_whole(tmp_path):
    results = advt.Results(shutil.copytree(FIXTURES / "results", tmp_path / "results"))
    expected = pd.read_csv(FIXTURES / "results" / "results.csv")
    pd.testing.assert_frame_equal(results.table(), expected)
    table = results.write_comparison()
    assert set(table.defense) == set(expected.defense)
    assert table.query("attacker == 'transfer'").note.str.contains("overstates").all()
    extras = results.extras("mnist-5k", advt.Threat("Linf", MANIFEST["eps"]))
    assert set(extras) == {"transfer", "loadings", "fine_tuning", "adversarial", "certified"}


def test_saved_defense_gives_the_same_logits(digits):
    defense = advt.load_defense(FIXTURES / "defense.safetensors")
    expected_types = [advt.Jpeg, advt.GanDenoiser, advt.SoftDenoiser, advt.TensorDenoiser]
    assert [type(module) for module in defense[0]] == expected_types
    logits = defense(digits.test.tensors(1)[0])
    torch.testing.assert_close(logits, torch.tensor(MANIFEST["defense_logits"]), atol=0.02, rtol=0)


@pytest.mark.parametrize("name", MANIFEST["digests"])
def test_networks_keep_their_digests(name):
    if name == "normalized":
        model = advt.Normalized(nn.Linear(2, 2), 0.5, 0.5)
    else:
        model = Classifier(name, 3, 10)
    for tensor in model.state_dict().values():
        tensor.zero_()
    assert compute_digest(model) == MANIFEST["digests"][name]


def test_renamed_and_added_fields_keep_the_key():
    @declare_key_names("Threat", "norm eps")
    @dataclass
    class Ball:
        __module__ = "advt_lib.ball"
        metric: str
        radius: float
        center: float = 0.0

    expected = compute_digest(advt.Threat("L2", 0.5))
    assert compute_digest(Ball("L2", 0.5)) == expected != compute_digest(Ball("L2", 0.5, 1.0))
    del KEY_NAMES[Ball]


def test_renamed_and_added_parameters_keep_the_key():
    def scale(value, factor=1, *, device="cpu"):
        return value * factor

    job_type = JobType("scale", scale, "x", "y", optional_keys="k")
    assert job_type(2).key == job_type(value=2, factor=1, device="cuda").key == {"x": 2}
    assert job_type(2, 3).key == {"x": 2, "k": 3}
