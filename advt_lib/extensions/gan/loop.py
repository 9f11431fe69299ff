"""The training loop of the GAN denoiser. It sees no labels and, by default, no image pairs."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from advt_lib.attacks.victim import VictimModel
from advt_lib.core.images import get_batch_size
from advt_lib.core.progress import report_progress
from advt_lib.core.state import fork_rng, freeze_model
from advt_lib.extensions.gan.denoiser import DetailExtractor, GanDenoiser
from advt_lib.extensions.gan.recipe import GanRecipe
from advt_lib.threat import Threat
from advt_lib.training.checkpoints import Checkpointer
from advt_lib.training.loop import step_optimizers
from advt_lib.training.muon import Muon
from advt_lib.training.result import TrainingState

_STEPS_PER_EPOCH = 50
_MAX_EPS_FACTOR, _MAX_NOISE_STD = 6, 0.3
# The stored names of the reconstruction, consistency, recovery and two adversarial losses.
_LOSS_COLUMNS = ("pixels", "answers", "relapse", "generator", "discriminator")


@torch.inference_mode(False)
@torch.enable_grad()
def fit_gan(
    classifier: nn.Module,
    attacked: Tensor,
    clean: Tensor,
    threats: Sequence[Threat],
    recipe: GanRecipe,
    *,
    device: str = "cpu",
    checkpoint: Path | None = None,
) -> TrainingState:
    """Train the generator and the discriminator.

    Args:
        classifier: The frozen classifier whose predictions two of the losses use.
        attacked: Adversarial images, N × C × H × W.
        clean: Other, clean images; or the originals of `attacked` if `recipe.paired`.
        threats: The threats within which noise is synthesized.
        recipe: The hyperparameters.
        device: The device to train on.
        checkpoint: A file from which the run resumes, and to which it saves.

    Returns:
        The generator's last weights, on the CPU, and the mean losses of every epoch.
    """
    generator, discriminator = recipe.build_networks(clean.shape[1])
    networks = nn.ModuleDict({"generator": generator, "discriminator": discriminator})
    for module in networks.modules():
        if isinstance(module, DetailExtractor):
            module.calibrate(clean[: 4 * get_batch_size(clean)].float())
    networks.to(device)
    filters, biases = ([p for p in generator.parameters() if p.ndim == ndim] for ndim in (4, 1))
    optimizers = [
        Muon(filters, recipe.learning_rate, 0.01),
        torch.optim.Adam(biases, recipe.learning_rate / 10),
        torch.optim.Adam(discriminator.parameters(), 1e-3, (0.5, 0.99)),
    ]
    checkpointer, victim = Checkpointer(checkpoint, networks, optimizers), VictimModel(classifier)
    state = checkpointer.restore()
    for first_step in range(len(state.history) * _STEPS_PER_EPOCH, recipe.steps, _STEPS_PER_EPOCH):
        steps, losses = range(first_step, min(first_step + _STEPS_PER_EPOCH, recipe.steps)), []
        # Each epoch has its own random stream, so a resumed run is identical.
        with fork_rng(recipe.seed * 10**8 + first_step), freeze_model(classifier):
            for step in steps:
                batches = [
                    b.to(device, torch.float32) for b in _sample_batches(attacked, clean, recipe)
                ]
                networks.zero_grad()
                losses.append(
                    _compute_gradients(victim, generator, discriminator, recipe, threats, *batches)
                )
                step_optimizers(optimizers, min((step + 1) / 20, 1 - step / recipe.steps))
        mean_losses = torch.stack(losses).mean(0).tolist()
        state.history.append({"step": steps.stop, **dict(zip(_LOSS_COLUMNS, mean_losses))})
        checkpointer.save(state)
        report_progress(steps.stop / recipe.steps)
    return TrainingState({k: v.cpu() for k, v in generator.state_dict().items()}, state.history)


def _sample_batches(attacked: Tensor, clean: Tensor, recipe: GanRecipe) -> list[Tensor]:
    """Sample a batch of attacked and one of clean images. Both or neither are flipped."""
    attacked_rows = torch.randint(len(attacked), (recipe.batch_size,))
    clean_rows = torch.randint(len(clean), (recipe.batch_size,))
    flip_dims = [3] if torch.rand(()) < 0.5 else []
    batches = attacked[attacked_rows], clean[attacked_rows if recipe.paired else clean_rows]
    return [batch.flip(flip_dims) for batch in batches]


def _synthesize_noisy_images(noise: Tensor, clean: Tensor, threats: Sequence[Threat]) -> Tensor:
    """Add the noise that was estimated on other images to `clean`. A third of them get none.

    A perturbation is less effective on another image, so scale it by up to 6 × eps. Added white
    noise gives the untrained generator a signal, and covers noise that it does not yet estimate.
    """
    sqrt_size = noise[0].numel() ** 0.5
    unit_noise = F.normalize(noise.flatten(1)).view_as(noise) * sqrt_size
    white_weight, strength = torch.rand(2, len(noise), 1, 1, 1).to(noise)
    directions = unit_noise + white_weight * torch.randn(noise.shape).to(noise)
    perturbed = []
    for threat, images, direction in zip(
        threats, clean.tensor_split(len(threats)), directions.tensor_split(len(threats))
    ):
        max_eps = _MAX_NOISE_STD * (1 if threat.norm == "Linf" else sqrt_size)
        scaled_threat = Threat(threat.norm, min(_MAX_EPS_FACTOR * threat.eps, max_eps))
        perturbed.append(scaled_threat.step_to_boundary(images, direction))
    return clean.lerp(torch.cat(perturbed), (1.5 * strength - 0.5).clamp(0, 1))


def _compute_gradients(
    classifier: nn.Module,
    generator: GanDenoiser,
    discriminator: nn.Module,
    recipe: GanRecipe,
    threats: Sequence[Threat],
    attacked: Tensor,
    clean: Tensor,
) -> Tensor:
    """Accumulate the gradients of both networks, and return the losses of `_LOSS_COLUMNS`."""
    denoised = generator.restore(attacked)
    if recipe.paired:  # a quarter stays clean, so that the generator learns to preserve it
        noisy = torch.cat([clean[: len(clean) // 4], attacked[len(clean) // 4 :]])
    else:
        noisy = _synthesize_noisy_images(attacked - denoised.detach(), clean, threats)
    restored = generator.restore(noisy)
    # In grey levels. Unlike a squared error, the absolute error also penalizes faint noise.
    reconstruction = 255 * (restored - clean).abs().mean()
    with torch.no_grad():
        clean_log_probs = classifier(clean).log_softmax(1)
        adversarial_class = classifier(attacked).argmax(1, True)
    restored_log_probs = classifier(restored.clamp(0, 1)).log_softmax(1)
    consistency = F.kl_div(
        restored_log_probs, clean_log_probs, reduction="batchmean", log_target=True
    )
    denoised_log_probs = classifier(denoised.clamp(0, 1)).log_softmax(1)
    recovery = -denoised_log_probs.scatter(1, adversarial_class, -torch.inf).logsumexp(1).mean()
    generator_loss = discriminator_loss = reconstruction.new_zeros(())
    if recipe.adversarial:  # least squares (Mao et al., 2017): clean is 1, denoised is 0
        fake_scores = discriminator(denoised)
        generator_loss = (fake_scores - 1).square().mean()
        fake_loss = fake_scores.square().mean()
        discriminator_loss = (fake_loss + (discriminator(clean) - 1).square().mean()) / 2
        discriminator_loss.backward(inputs=list(discriminator.parameters()), retain_graph=True)
    total = reconstruction + recipe.agreement * consistency + recipe.recovery * recovery
    total = total + recipe.adversarial * generator_loss
    total.backward(inputs=list(generator.parameters()))
    losses = [reconstruction, consistency, recovery, generator_loss, discriminator_loss]
    return torch.stack(losses).detach()
