"""Pretrained classifiers, defense files, and the `denoise` and `notebooks` commands."""

from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
import torchvision
from PIL import Image
from torch import nn

import advt_lib as advt
from advt_lib.cli import main
from advt_lib.core.validation import check_module

DENOISER = advt.TensorDenoiser("tt", (5, 4, 2), 4, 2, layout="stack", merge="max")
NORMALIZE = torchvision.transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


def build_linear_model():
    """Return a random two-class linear classifier of 3 × 32 × 32 images."""
    return nn.Sequential(nn.Flatten(), nn.Linear(3 * 32 * 32, 2))


@pytest.mark.parametrize("name", ["timm/resnet10t", "torchvision/squeezenet1_1"])
def test_named_model_loads_checkpoint_and_normalizes_input(name, photos, tmp_path):
    build_model = timm.create_model if name.startswith("timm") else torchvision.models.get_model
    network = build_model(name.partition("/")[2], num_classes=7).eval()
    state = {f"module.{key}": value for key, value in network.state_dict().items()}
    torch.save({"epoch": 3, "state_dict": state}, tmp_path / "last.pth")
    classifier = advt.load_classifier(name, tmp_path / "last.pth")
    assert torch.allclose(classifier(photos), network(NORMALIZE(photos)), atol=1e-5)
    advt.save_defense(tmp_path / "defense", DENOISER, classifier)
    assert advt.load_defense(tmp_path / "defense")(photos).equal(classifier(DENOISER(photos)))


def test_unknown_zoo_model_error_suggests_one_name():
    with pytest.raises(ValueError, match=r"'resnett50'\. Did you mean 'resnet50'\?$"):
        advt.load_classifier("torchvision/resnett50")


def test_normalized_loads_weights_of_wrapped_network(photos, tmp_path):
    network = build_linear_model()
    safetensors.torch.save_file(network.state_dict(), tmp_path / "weights.safetensors")
    untrained = advt.Normalized(build_linear_model(), NORMALIZE.mean, NORMALIZE.std)
    classifier = advt.load_classifier(untrained, tmp_path / "weights.safetensors")
    assert torch.allclose(classifier(photos), network(NORMALIZE(photos)), atol=1e-5)


def test_normalized_rejects_8_bit_statistics():
    with pytest.raises(ValueError, match=r"mean must be in \[0, 1\], not 127\.5.*by 255"):
        advt.Normalized(build_linear_model(), 127.5, 127.5)


def test_check_module_rejects_other_types():
    check_module("denoiser", DENOISER)
    with pytest.raises(TypeError, match=r"^denoiser must be a torch\.nn\.Module, not str\.$"):
        check_module("denoiser", "tensor")


def test_loading_weights_executes_no_code(workspace):
    class TouchFileWhenUnpickled:
        def __reduce__(self):
            return Path.touch, (Path("executed"),)

    torch.save({"weight": TouchFileWhenUnpickled()}, "object.pt")
    torch.save(build_linear_model(), "module.pt")
    Path("text.pt").write_text("hello")
    for file_name in ("object.pt", "module.pt", "text.pt"):
        with pytest.raises(ValueError, match=f"{file_name} is truncated .* not a state dict"):
            advt.load_classifier(build_linear_model(), file_name)
    assert not Path("executed").exists()


def test_mismatched_weights_raise(workspace):
    torch.save(nn.Linear(2, 2).state_dict(), "other.pt")
    with pytest.raises(ValueError, match=r"other\.pt do not match"):
        advt.load_classifier(build_linear_model(), "other.pt")


@pytest.mark.parametrize("denoiser", [DENOISER, advt.TensorDenoiser(energy=0.9), advt.Jpeg(30)])
def test_defense_file_round_trip(denoiser, photos, workspace):
    advt.save_defense("denoiser_only", denoiser)
    assert advt.load_defense("denoiser_only")(photos).equal(denoiser(photos))

    model, path = build_linear_model(), Path("with_classifier")
    advt.save_defense(path, denoiser, model)
    assert advt.load_defense(path, build_linear_model())(photos).equal(model(denoiser(photos)))
    with pytest.raises(ValueError, match="classifier="):
        advt.load_defense(path)

    content = path.read_bytes()
    path.write_bytes(content[:-1] + bytes([content[-1] ^ 0xFF]))
    with pytest.raises(ValueError, match="truncated or corrupt"):
        advt.load_denoiser(path)


def test_experiment_does_not_train_pretrained_model(classifier, digits, workspace):
    settings = {"n_val": 10, "n_test": 20, "trials": 2, "attack": "fgsm", "ray": "off", "eps": 0.5}
    settings |= {"baseline_folds": 0, "n_curve": 0, "n_white_box": 7, "space": {"strides": [4]}}
    table = advt.Experiment(model=classifier, **settings).publish().table()
    job_kinds = {path.name for path in Path("runs/store").iterdir()}
    assert job_kinds and "training" not in job_kinds
    assert set(table.training) == {"given"}
    expected_counts = {"clean": 20, "unaware": 20, "unaware-strongest": 20, "white-box": 7}
    assert dict(zip(table.attacker, table.n)) == expected_counts
    x, y = digits.test.tensors(20)
    assert table.accuracy[0] == pytest.approx((advt.predict(classifier, x) == y).float().mean())

    twelve_class_model = nn.Sequential(nn.Flatten(), nn.Linear(784, 12))
    with pytest.raises(ValueError, match="12 classes, but mnist-5k has 10"):
        advt.Experiment(model=twelve_class_model).trained()


def test_denoise_command_writes_images_and_overwrites_nothing(photos, workspace, capsys):
    pixels = (photos * 255).round().byte()
    Path("in/sub").mkdir(parents=True)
    output_by_input = {"a.png": "a.png.png", "a.bmp": "a.bmp.png", "sub/$b é.TIF": "sub/$b é.png"}
    for image, input_name in zip(pixels, output_by_input):
        Image.fromarray(image.permute(1, 2, 0).numpy()).save(f"in/{input_name}")
    advt.save_defense("defense", DENOISER, build_linear_model())
    assert main(["denoise", "in", "out", "--defense", "defense"]) == 0
    for expected, output_name in zip(DENOISER(pixels / 255), output_by_input.values()):
        actual = np.asarray(Image.open(f"out/{output_name}")).transpose(2, 0, 1)
        assert np.abs(actual - 255 * expected.numpy()).max() < 0.6

    contents_before = {path: path.read_bytes() for path in Path().rglob("*.*")}
    for arguments, message in {
        "in out --energy 0.9": "already exists",
        "in in --energy 0.9": "outside the input",
        "in in/../in/new --energy 0.9": "outside the input",
        "in new": "--defense",
        "in new --rnks 3": "Did you mean '--ranks'",
        "in new --ranks 3,3,3,3 --patch 40": "a.bmp: patch=40 is larger",
    }.items():
        assert main(["denoise", *arguments.split()]) == 1
        assert message in capsys.readouterr().err
    assert {path: path.read_bytes() for path in Path().rglob("*.*")} == contents_before


def test_notebooks_command_preserves_edited_files(workspace):
    assert main(["notebooks", "course"]) == 0
    edited_notebook = Path("course/01_train_folds.ipynb")
    assert edited_notebook.is_file()
    edited_notebook.write_text("edited")
    assert main(["notebooks", "course"]) == 0
    assert edited_notebook.read_text() == "edited"
    assert len(list(Path("course/tutorials").iterdir())) == 5
