"""The GAN denoiser and its training."""

from dataclasses import replace
from pathlib import Path

import pytest
import torch
from torch import nn
from torchvision.utils import save_image

import advt_lib as advt
from advt_lib.cli import main
from advt_lib.execution import Job
from advt_lib.extensions.gan import loop
from advt_lib.training import checkpoints

THREATS = [advt.Threat("Linf", 0.1), advt.Threat("L2", 1.5)]
RECIPE = advt.GanRecipe(steps=250, width=16, depth=3, batch_size=16)


@pytest.fixture(scope="module")
def denoiser(classifier, digits):
    return advt.train_gan(classifier, digits.train.tensors(300)[0], THREATS, RECIPE).denoiser


def test_training_lowers_error_on_unseen_images_and_attacks(denoiser, classifier, digits):
    x, y = digits.test.tensors(100)
    attacked = advt.attack("apgd-transfer", classifier, x, y, THREATS[0], steps=10)
    untrained, _ = RECIPE.build_networks(1)
    identity_error, untrained_error, trained_error = (
        (module(attacked) - x).abs().mean() for module in (nn.Identity(), untrained, denoiser)
    )
    assert trained_error < 0.8 * min(identity_error, untrained_error)
    undefended_count, defended_count = (
        (advt.predict(classifier, images) == y).sum() for images in (attacked, denoiser(attacked))
    )
    assert defended_count > undefended_count + 10


def test_only_paired_training_receives_originals(classifier, digits, monkeypatch):
    execute, jobs = Job.execute, []
    monkeypatch.setattr(Job, "execute", lambda job, *args: jobs.append(job) or execute(job, *args))

    def get_distances_to_clean(recipe):
        advt.train_gan(classifier, digits.train.tensors(24)[0], THREATS, replace(recipe, steps=1))
        attacked, clean = (jobs[-1].arguments[name].flatten(1) for name in ("attacked", "clean"))
        return torch.cdist(attacked, clean).amin(1)

    max_perturbation_norm = 0.1 * 28
    assert get_distances_to_clean(replace(RECIPE, paired=True)).max() <= max_perturbation_norm
    assert get_distances_to_clean(RECIPE).min() > max_perturbation_norm


def test_training_resumes_and_preserves_caller_state(classifier, digits, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "_MIN_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(loop, "_STEPS_PER_EPOCH", 2)
    x = digits.train.tensors(24)[0]
    arguments = classifier, x, THREATS, replace(RECIPE, steps=5)
    rng_state = torch.get_rng_state()
    weights = [parameter.clone() for parameter in classifier.parameters()]
    expected, compute_gradients, step_count = advt.train_gan(*arguments), loop._compute_gradients, 0

    def interrupt_fourth_step(*args):
        nonlocal step_count
        step_count += 1
        if step_count == 4:
            raise KeyboardInterrupt
        return compute_gradients(*args)

    monkeypatch.setattr(loop, "_compute_gradients", interrupt_fourth_step)
    with pytest.raises(KeyboardInterrupt):
        advt.train_gan(*arguments, store=tmp_path)
    resumed = advt.train_gan(*arguments, store=tmp_path)

    assert step_count == 4 + 3
    assert resumed.history.equals(expected.history)
    assert resumed.denoiser(x).equal(expected.denoiser(x))
    assert torch.get_rng_state().equal(rng_state)
    assert all(map(torch.equal, classifier.parameters(), weights))
    assert all(parameter.requires_grad for parameter in classifier.parameters())


def test_denoiser_preserves_shape_and_dtype(denoiser):
    for x in (torch.rand(2, 1, 17, 30).double(), torch.ones(1, 1, 1, 2), torch.zeros(0, 1, 8, 8)):
        output = denoiser(x)
        assert (output.shape, output.dtype) == (x.shape, x.dtype)
        assert output.equal(output.clamp(0, 1))


def test_saved_chain_loads_and_checks_channels(denoiser, classifier, digits, workspace, capsys):
    chain = nn.Sequential(denoiser, advt.TensorDenoiser("svd", 6, patch=4))
    x = digits.test.tensors(4)[0]
    advt.save_defense("chain", chain, classifier)
    assert advt.load_defense("chain")(x).equal(classifier(chain(x)))

    Path("input").mkdir()
    save_image(x[0], "input/colour.png")
    assert main(["denoise", "input", "output", "--defense", "chain"]) == 1
    assert "colour.png: This denoiser was trained on 1 channels" in capsys.readouterr().err


def test_invalid_input_raises(classifier, digits):
    x = digits.train.tensors(4)[0]
    with pytest.raises(ValueError, match="at least 12 images"):
        advt.train_gan(classifier, x, THREATS)
    with pytest.raises(TypeError, match="list of Threats"):
        advt.train_gan(classifier, x, ["Linf"])
    with pytest.raises(ValueError, match="steps"):
        advt.GanRecipe(steps=0)
