"""The training loop, which can resume from its last epoch."""

import copy
import math
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.backends import cudnn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from advt_lib.core.images import get_batch_size, is_large, to_float
from advt_lib.core.progress import report_progress
from advt_lib.core.state import fork_rng
from advt_lib.data import Split
from advt_lib.training.augmentation import crop_and_flip, sample_offsets
from advt_lib.training.batch_loader import BatchLoader
from advt_lib.training.checkpoints import Checkpointer
from advt_lib.training.recipe import Recipe
from advt_lib.training.regime import Regime
from advt_lib.training.result import TrainingState, get_best_epoch


@cache
def has_bfloat16(device: torch.device) -> bool:
    """Return whether `device` has bfloat16 in hardware. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


@torch.inference_mode(False)
@torch.enable_grad()
def fit_classifier(
    train: Split,
    val: Split,
    class_count: int,
    recipe: Recipe,
    initial_model: nn.Module | None = None,
    regime: Regime | None = None,
    *,
    device: str = "cpu",
    checkpoint: Path | None = None,
) -> TrainingState:
    """Train a classifier.

    Args:
        train: The training images.
        val: The validation images, which choose the epoch.
        class_count: The number of classes.
        recipe: The network and the hyperparameters.
        initial_model: If given, a copy of it is trained in place of the recipe's network.
        regime: The preprocessing and the loss. The default is plain cross-entropy.
        device: The device to train on.
        checkpoint: A file from which the run resumes, and to which it saves.

    Returns:
        The weights of the best epoch, on the CPU, and the metrics of every epoch.
    """
    train_loader, val_loader = BatchLoader(train, device), BatchLoader(val, device)
    sample = train.at_most(32 if is_large(train.image_shape) else 1000).tensors()[0]
    model: nn.Module
    if initial_model is None:
        model = classifier = recipe.build_classifier(sample.shape[1], class_count).to(device)
        classifier.calibrate(sample.to(device))
    else:
        model = copy.deepcopy(initial_model).to(device, torch.float32).requires_grad_()
    regime = copy.deepcopy(regime or Regime())
    if regime.denoiser is not None:
        regime.denoiser.to(device).eval().requires_grad_(False)
    optimizers, average = recipe.create_optimizers(model), None
    if fraction := regime.get_averaging_fraction():
        time_constant = fraction * recipe.epochs * math.ceil(len(train) / recipe.batch_size)
        update = get_ema_multi_avg_fn(math.exp(-1 / time_constant))
        average = AveragedModel(model, multi_avg_fn=update, use_buffers=True)
    output_model = model if average is None else average.module
    saved_models = model if average is None else nn.ModuleList([model, average])
    checkpointer = Checkpointer(checkpoint, saved_models, optimizers)
    state = checkpointer.restore()
    for epoch in range(len(state.history), recipe.epochs):
        regime = regime.adapt_to_history(state.history)
        # Each epoch has its own random streams, for dropout too, so a resumed run is identical.
        with fork_rng(_get_seed(recipe, epoch)), cudnn.flags(cudnn.enabled, deterministic=True):
            metrics = _train_epoch(model, average, optimizers, train_loader, recipe, regime, epoch)
            metrics |= regime.validate(output_model.eval(), val_loader, get_batch_size(sample))
        state.history.append({"epoch": epoch + 1} | metrics)
        if get_best_epoch(state.history) is state.history[-1]:
            state.weights.update({k: v.clone() for k, v in output_model.state_dict().items()})
        if epoch + 1 < recipe.epochs:
            checkpointer.save(state)
    return replace(state, weights={name: value.cpu() for name, value in state.weights.items()})


def _get_seed(recipe: Recipe, epoch: int) -> int:
    return recipe.seed * 100_003 + epoch + 1


def _train_epoch(
    model: nn.Module,
    average: AveragedModel | None,
    optimizers: list[torch.optim.Optimizer],
    loader: BatchLoader,
    recipe: Recipe,
    regime: Regime,
    epoch: int,
) -> dict[str, float]:
    generator = torch.Generator().manual_seed(_get_seed(recipe, epoch))
    # Alternating flips repeat fewer images than independent flips do (Jordan, 2024).
    is_flipped = torch.rand(len(loader), generator=torch.Generator().manual_seed(recipe.seed)) < 0.5
    is_flipped = (is_flipped ^ bool(epoch % 2)) & recipe.flip
    order = torch.randperm(len(loader), generator=generator)
    sizes = [len(batch) for batch in order.tensor_split(math.ceil(len(loader) / recipe.batch_size))]
    # Copy to the device once for the whole epoch, since each copy synchronizes.
    offsets = sample_offsets(sizes, recipe.shift, generator).to(loader.device).split(sizes)
    flips = is_flipped[order].to(loader.device).split(sizes)
    totals, forward = torch.zeros(2, device=loader.device), partial(_run_autocast, model.train())
    for index, (pixels, labels) in enumerate(loader.iterate_batches(order, sizes)):
        progress = (epoch + (index + 0.5) / len(sizes)) / recipe.epochs
        images = to_float(crop_and_flip(pixels, recipe.shift, offsets[index], flips[index]))
        model.zero_grad()
        loss, logits = regime.compute_loss(forward, images, labels, progress)
        loss.backward()
        step_optimizers(optimizers, recipe.get_learning_rate_factor(progress))
        if average is not None:
            average.update_parameters(model)
        totals += torch.stack([loss.detach() * len(pixels), (logits.argmax(1) == labels).sum()])
        report_progress(progress)
    mean_loss, accuracy = (totals / len(loader)).tolist()
    return {"train_loss": mean_loss, "train_accuracy": accuracy}


def step_optimizers(optimizers: list[torch.optim.Optimizer], learning_rate_factor: float) -> None:
    """Step each of `optimizers` at its initial learning rate times `learning_rate_factor`."""
    for optimizer in optimizers:
        optimizer.param_groups[0]["lr"] = optimizer.defaults["lr"] * learning_rate_factor
        optimizer.step()


def _run_autocast(model: nn.Module, x: Tensor) -> Tensor:
    with torch.autocast(x.device.type, torch.bfloat16, enabled=has_bfloat16(x.device)):
        return model(x).float()
