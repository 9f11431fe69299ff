"""The networks, the augmentation and the training loop."""

from dataclasses import replace

import pytest
import torch
from torch.nn import functional as F
from torch.nn.modules.module import register_module_forward_hook

import advt_lib as advt
from advt_lib.execution import run_plan
from advt_lib.models import Classifier
from advt_lib.training import checkpoints, loop
from advt_lib.training.augmentation import crop_and_flip, sample_offsets
from advt_lib.training.plans import plan_training

RECIPE = advt.Recipe(width=4, depth=1, epochs=3, batch_size=32, flip=False)
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture
def splits(digits):
    return tuple(split.first(200) for split in digits.fold(0))


def test_small_network_reaches_high_accuracy(classifier, digits):
    x, y = digits.test.tensors()
    assert (advt.predict(classifier, x) == y).float().mean() > 0.9


@pytest.mark.parametrize(
    ("name", "expected_millions"),
    [
        ("resnet18", 11.17),
        ("preact-resnet18", 11.17),
        ("resnet34", 21.28),
        ("resnet50", 23.52),
        ("wrn-28-10", 36.48),
    ],
)
def test_parameter_count_equals_published_count_for_cifar10(name, expected_millions):
    model = Classifier(name, 3, 10)
    parameter_count = sum(parameter.numel() for parameter in model.parameters())
    assert round(parameter_count / 1e6, 2) == expected_millions
    assert model(torch.rand(2, 3, 32, 32)).shape == (2, 10)


def test_augmentation_gives_every_crop_and_flips_as_requested():
    pixels = torch.randint(1, 256, (200, 2, 5, 6), dtype=torch.uint8)
    flips = torch.arange(200) % 2 == 0
    outputs = crop_and_flip(pixels, 1, sample_offsets([150, 50], 1, torch.Generator()), flips)
    crop_indices = set()
    for image, output, is_flipped in zip(pixels, outputs, flips):
        crops = F.pad(image, [1] * 4).unfold(1, 5, 1).unfold(2, 6, 1).flatten(1, 2).unbind(1)
        unflipped = output.flip(2) if is_flipped else output
        (crop_index,) = [index for index, crop in enumerate(crops) if crop.equal(unflipped)]
        crop_indices.add(crop_index)
    assert len(crop_indices) == 9


def test_sgd_schedule_warms_up_and_decays():
    recipe = advt.Recipe(optimizer="sgd")
    factors = [recipe.get_learning_rate_factor(progress) for progress in (0, 0.15, 0.3, 0.65, 1)]
    assert factors == pytest.approx([0, 0.5, 1, 0.5, 0])


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
@pytest.mark.parametrize("optimizer", ["muon", "sgd"])
def test_training_resumes_from_last_epoch(optimizer, device, splits, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "_MIN_INTERVAL_SECONDS", 0)
    recipe = replace(RECIPE, optimizer=optimizer, weight_decay=1e-3)
    expected = advt.train(*splits, recipe, device=device)
    train_epoch, started_epochs = loop._train_epoch, []

    def interrupt_third_epoch(*args):
        started_epochs.append(args[-1])
        if started_epochs == [0, 1, 2]:
            raise KeyboardInterrupt
        return train_epoch(*args)

    monkeypatch.setattr(loop, "_train_epoch", interrupt_third_epoch)
    with pytest.raises(KeyboardInterrupt):
        advt.train(*splits, recipe, device=device, store=tmp_path)
    resumed = advt.train(*splits, recipe, device=device, store=tmp_path)
    assert started_epochs == [0, 1, 2, 2]
    assert len(list(tmp_path.glob("*/*"))) == 1  # the checkpoint is deleted
    assert resumed.history.equals(expected.history)
    assert all(map(torch.equal, resumed.classifier.parameters(), expected.classifier.parameters()))


def test_recipe_and_epoch_are_chosen_on_validation_images(splits):
    recipes = [replace(RECIPE, learning_rate=rate) for rate in (1e-6, 0.1)]
    trained = run_plan(plan_training(*splits, 10, recipes, "cpu", pilot_epochs=3))
    assert trained.recipe.learning_rate == 0.1
    assert trained.pilots.chosen.tolist() == [False, True]
    x, y = splits[1].tensors()
    accuracy = (advt.predict(trained.classifier, x) == y).float().mean()
    assert accuracy == pytest.approx(trained.history.val_accuracy.max())


def test_training_in_bfloat16_lowers_loss(splits, monkeypatch):
    monkeypatch.setattr(loop, "has_bfloat16", lambda device: True)
    dtypes = set()
    with register_module_forward_hook(lambda module, inputs, output: dtypes.add(output.dtype)):
        losses = advt.train(*splits, RECIPE).history.train_loss
    assert torch.bfloat16 in dtypes
    assert losses.iloc[-1] < losses.iloc[0]


def test_torchvision_network_with_dropout_trains_deterministically_on_one_channel(splits):
    recipe = replace(RECIPE, classifier="torchvision/squeezenet1_1", epochs=1, learning_rate=0.01)
    train, val = (split.first(16) for split in splits)
    rng_state = torch.get_rng_state()
    expected = advt.train(train, val, recipe).history
    assert torch.get_rng_state().equal(rng_state)
    torch.rand(1)  # advance the global generator
    assert advt.train(train, val, recipe).history.equals(expected)


def test_divergence_raises(splits):
    with pytest.raises(FloatingPointError, match="diverged"):
        advt.train(*splits, replace(RECIPE, optimizer="sgd", learning_rate=1e30))
