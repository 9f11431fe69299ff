"""The whole pipeline at a tiny size, through the command line and papermill."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import pandas as pd
import pytest
from torch.nn import functional as F
from torchvision.utils import save_image

import advt_lib as advt
from advt_lib.cli import notebooks
from advt_lib.denoisers import BASELINES

TINY_OPTIONS = [
    "--folds=2",
    "--n-train=160",
    "--epochs=2",
    "--batch-size=16",
    "--width=4",
    "--depth=1",
    "--n-val=10",
    "--n-test=10",
    "--trials=3",
    "--pilot-epochs=1",
    "--pilot-images=32",
    "--space={patches: [4], strides: [4]}",
]
EXTENSION_OPTIONS = [
    "--extensions",
    "--latent-width=2",
    "--latent-epochs=1",
    "--latent-rank=2",
    "--n-latent=4",
    "--gan-steps=2",
    "--n-gan=12",
    "--fine-tune-epochs=1",
    "--adversarial-epochs=1",
    "--pgd-epochs=1",
    "--pgd-steps=2",
    "--n-certify=2",
    "--samples=40",
]
DENOISER_SOURCE = """
from torch import nn

class Scale(nn.Module):
    def __init__(self, gain):
        super().__init__()
        self.gain = gain
    def forward(self, x):
        return x * self.gain

def build():
    return [Scale(0.0), Scale(0.99)]
"""
MODEL_SOURCE = """
from torch import nn

def build():
    return nn.Sequential(nn.AdaptiveAvgPool2d(8), nn.Flatten(), nn.Linear(192, 2, bias=False))
"""
TUTORIAL_PATHS = sorted(notebooks.get_notebook_directory().glob("tutorials/*.ipynb"))
EXECUTED_NOTEBOOKS = [
    *notebooks.select_notebooks((), all_extensions=True),
    *(f"tutorials/{path.stem}" for path in TUTORIAL_PATHS),
]
ABSOLUTE_PATH = re.compile(r"""(?:^|[\s'"(=])((?:/[\w.-]+){2,}|[A-Z]:\\\S+)""")


def run_module(module, *arguments, expected_exit_code=0):
    """Run `python -m module` with `arguments`, and return its standard output and error."""
    command = [sys.executable, "-m", module, *map(str, arguments)]
    process = subprocess.run(command, capture_output=True, text=True, timeout=500)
    assert process.returncode == expected_exit_code, process.stderr
    return process.stdout + process.stderr


def run_advt(*arguments):
    return run_module("advt_lib", *arguments)


def test_demo_runs_on_ray_with_user_denoiser(workspace):
    Path("custom.py").write_text(DENOISER_SOURCE)
    options = [*TINY_OPTIONS, "--norm=L2", "--eps=12", "--n-curve=4", "--denoiser=custom:build"]
    output = run_advt("run", *options)

    (results_directory,) = Path("figures").iterdir()
    assert "Remaining work" in output
    assert "white-box" in output
    assert str(results_directory) in output
    table = pd.read_csv(results_directory / "results.csv")
    assert set(table.denoiser) == {"none", "tensor", "custom:build", *BASELINES}
    assert set(table.query("denoiser == 'tensor'").setting_rank) == {1, 2, 3}
    accuracies = table.query("setting_rank == 1").pivot(
        index=["fold", "denoiser"], columns="attacker", values="accuracy"
    )
    assert accuracies["white-box"].equals(accuracies.min(axis=1))
    assert accuracies.clean.max() > 0.2
    assert accuracies.notna().all(axis=None)
    assert len(list(Path("runs").glob("demo-*/*/*.ipynb"))) == 6
    assert "Every step is stored" in run_advt("status", *options)


def test_laptop_profile_runs_with_extensions_and_redraws_without_data(made_up_cifar):
    made_up_cifar("cifar100", [f"$class_{index}^" for index in range(10)])
    options = ["--profile=laptop", "--dataset=cifar100", "--norm=Linf", "--eps=0.3", "--ray=off"]
    options += ["--attack=pgd", "--n-full=4", "--baseline-folds=0", "--n-curve=0"]
    run_advt("run", *options, *TINY_OPTIONS, *EXTENSION_OPTIONS)

    (results_directory,) = Path("figures").iterdir()
    content_by_path = {
        path: path.read_bytes()
        for path in results_directory.iterdir()
        if path.suffix in (".png", ".pdf", ".md", ".tex")
    }
    assert len(content_by_path) == 24
    assert "n = 4, 1 fold" in (results_directory / "comparison.md").read_text()

    table = pd.read_csv(results_directory / "results.csv")
    certified = table.query("attacker == 'certified'")
    assert list(certified.denoiser) == ["none", "blur", "tensor", "none", "tensor"]
    assert list(certified.training.str.startswith("fine-tuned")) == [False] * 3 + [True] * 2

    retrained = table.query("attacker == 'white-box' and defense != denoiser")
    assert retrained.training.nunique() == 3
    assert retrained.groupby("mode").denoiser.agg(list).to_dict() == {
        "full": ["tensor", "none"],
        "quick": ["tensor", "none", "none"],
    }

    not_retrained = table.query("attacker == 'white-box' and defense == denoiser")
    expected_folds = {("gan", "quick", 10): [0], ("gan+tensor", "quick", 10): [0]}
    for denoiser in ("none", "tensor", "tensor-authors"):
        expected_folds |= {(denoiser, "full", 4): [0], (denoiser, "quick", 10): [0, 1]}
    folds = not_retrained.groupby(["denoiser", "mode", "n"]).fold.agg(list)
    assert folds.to_dict() == expected_folds

    for path in content_by_path:
        path.unlink()
    shutil.rmtree("data")
    shutil.rmtree("runs")
    run_advt("run", "--figures")
    assert {path: path.read_bytes() for path in content_by_path} == content_by_path


def test_notebooks_run_on_image_directory_with_pretrained_model(workspace, photos):
    for index, photo in enumerate(photos.repeat(2, 1, 1, 1)):
        class_directory = Path("=my $photos", "ab"[index % 2])
        class_directory.mkdir(parents=True, exist_ok=True)
        save_image(F.interpolate(photo[None], (70 + index, 80)), class_directory / f"{index}.JPG")
    Path("custom.py").write_text(MODEL_SOURCE)
    options = ["--norm=Linf", "--eps=0.2", "--model=custom:build", "--trials=2", "--ray=off"]
    output = run_advt("run", "--dataset==my $photos", "--n-white-box=2", *options)

    assert "=my $photos, L∞ 0.2" in output
    assert "q, n = 2" in output
    assert not Path("runs/store/training").exists()
    (defense_path,) = Path("runs").glob("*/*/defense.safetensors")
    assert advt.load_denoiser(defense_path).patcher.patch in (4, 8)


def test_paper_profile_runs(made_up_cifar):
    made_up_cifar("cifar10", list("abcdefghij"))
    settings = {"folds": 1, "n_val": 2, "trials": 2, "baseline_folds": 0, "ray": "off"}
    experiment = advt.Experiment("paper", "cifar10", **settings, epochs=1, n_train=16, n_test=2)
    trained = experiment.trained()[0]
    assert (trained.recipe.classifier, trained.recipe.optimizer) == ("resnet18", "sgd")
    assert len(trained.history) == 1

    # A small network and a large eps make the attacks fast.
    settings |= {"classifier": "small", "width": 4, "depth": 1, "batch_size": 16, "eps": 0.5}
    experiment = advt.Experiment("paper", "cifar10", **settings, epochs=8, n_train=160, n_test=10)
    table = experiment.publish().table()
    assert set(table["mode"]) == {"full"}
    assert table.query("denoiser == 'tensor'").setting.str.contains("stack").all()
    assert table.query("attacker == 'white-box'").accuracy.tolist() == [0, 0]


def test_papermill_accepts_settings_and_rejects_misspelled_ones(workspace):
    paths = notebooks.get_notebook_path("02_generate_attacks"), "output.ipynb"
    output = run_module("papermill", *paths, "-p", "epocs", 1, expected_exit_code=1)
    assert "Did you mean 'epochs'" in output
    assert not Path("runs").exists()

    parameters = {
        "eps": "8/255",
        "epochs": 1,
        "folds": 1,
        "attack": "fgsm",
        "ray": "false",
        "learning_rates": "1e-1",
        "weight_decays": 0,
    }
    options = [argument for item in parameters.items() for argument in ("-p", *item)]
    run_module("papermill", *paths, *options)
    executed = Path("output.ipynb").read_text()
    assert "L∞ 8/255, folds=1" in executed
    assert "Not stored yet: classifiers" in executed


@pytest.mark.parametrize("name", EXECUTED_NOTEBOOKS)
def test_committed_notebook_has_a_figure_and_no_error_or_absolute_path(name):
    cells = nbformat.read(notebooks.get_notebook_path(name), 4).cells
    outputs = [output for cell in cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert not any(output.output_type == "error" for output in outputs)

    texts = [output.text for output in outputs if output.output_type == "stream"]
    texts += [
        content
        for output in outputs
        for mime_type, content in output.get("data", {}).items()
        if mime_type.startswith("text/")
    ]
    assert ABSOLUTE_PATH.findall("\n".join(texts)) == []
