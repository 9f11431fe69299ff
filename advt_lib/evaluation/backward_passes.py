"""The gradients that an attacker can use through a denoiser (BPDA; Athalye et al., 2018).

The forward pass is always the real denoiser. Only the backward pass is replaced.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from advt_lib.attacks.margin_pgd import compute_margins
from advt_lib.attacks.momentum import run_mi_fgsm
from advt_lib.attacks.victim import VictimModel, prepare_for_attack
from advt_lib.core.state import fork_rng, freeze_model
from advt_lib.denoisers.registry import flatten_chain
from advt_lib.denoisers.surrogates import (
    SURROGATES,
    FiniteDifferenceSurrogate,
    LinearSurrogate,
    fit_linear_surrogate,
)
from advt_lib.evaluation.defended import DefendedModel, has_gradient
from advt_lib.threat import Threat

EXACT, FITTED, FINITE_DIFFERENCES = "exact", "fitted surrogate", "finite differences"
_PROBE_IMAGE_COUNT, _PROBE_STEPS = 16, 8


class SurrogateBackward(nn.Module):
    """Computes the output of `module`, with the gradient of `surrogate`."""

    def __init__(self, module: nn.Module, surrogate: nn.Module) -> None:
        super().__init__()
        self.module, self.surrogate = module, surrogate

    def forward(self, x: Tensor) -> Tensor:
        """Apply `module` to the images `x`, N × C × H × W."""
        output = _apply_stage(self.module, x)
        if not (x.requires_grad and torch.is_grad_enabled()):
            return output
        approximation = self.surrogate(x)
        if approximation.shape != output.shape:
            raise ValueError(
                f"The surrogate returns images of {tuple(approximation.shape[1:])}, "
                f"but the denoiser returns {tuple(output.shape[1:])}."
            )
        return output + (approximation - approximation.detach()).nan_to_num(0.0).to(output)


@dataclass(frozen=True)
class BackwardPass:
    """The defended model with one choice of gradient.

    Args:
        name: "exact", "user surrogate", "surrogate", "fitted surrogate", "identity" or
            "finite differences".
        model: The model. Its logits are the same for every backward pass.
    """

    name: str
    model: VictimModel


@contextmanager
def prepare_defense(
    classifier: nn.Module, denoiser: nn.Module | None, surrogate: nn.Module | None, seed: int
) -> Iterator[VictimModel]:
    """Like `prepare_for_attack` for `classifier` behind `denoiser`, and freeze `surrogate`."""
    with (
        nullcontext() if surrogate is None else freeze_model(surrogate),
        prepare_for_attack(DefendedModel(classifier, denoiser), seed) as victim,
    ):
        yield victim


def find_backward_passes(
    classifier: nn.Module,
    denoiser: nn.Module | None,
    x: Tensor,
    threat: Threat,
    surrogate: nn.Module | None = None,
) -> list[BackwardPass]:
    """List the backward passes that give a nonzero gradient, best first.

    In a `Sequential`, only the stages without a useful gradient are replaced. If every stage has
    one, the identity for all of them is the alternative to the exact gradient.

    Args:
        classifier: A module from images to logits, in eval mode.
        denoiser: A module from images to images, in eval mode, or None.
        x: Float32 images on the model's device, N × C × H × W.
        threat: The threat model, whose eps is the scale at which a gradient must be useful.
        surrogate: The user's approximation of the whole denoiser. It always comes first.

    Returns:
        The backward passes. If a stage is replaced, a short attack with each orders them, and the
        costly finite differences come last.
    """

    def create_pass(name: str, *modules: nn.Module) -> BackwardPass:
        return BackwardPass(name, VictimModel(nn.Sequential(*modules)))

    exact = create_pass(EXACT, DefendedModel(classifier, denoiser))
    images = x.to(exact.model.dtype)
    stages, network = _split_into_stages(classifier, denoiser, images)
    variants = _replace_stages(stages, images, threat)
    passes = [exact, *(create_pass(name, *chain, network) for name, chain in variants.items())]
    passes = [backward for backward in passes if has_gradient(backward.model, x)]

    def get_sort_key(backward: BackwardPass) -> float:
        is_costly = backward.name == FINITE_DIFFERENCES
        return math.inf if is_costly else _probe_margin(backward.model, x, threat)

    if FITTED in variants:
        passes.sort(key=get_sort_key)
    if surrogate is not None and denoiser is not None:
        stage = SurrogateBackward(denoiser, surrogate)
        passes.insert(0, create_pass("user surrogate", stage, classifier))
    return passes


@torch.no_grad()
def _split_into_stages(
    classifier: nn.Module, denoiser: nn.Module | None, x: Tensor
) -> tuple[list[nn.Module], nn.Module]:
    """Return the stages from images to images, and the rest of the model.

    A classifier such as `load_defense` returns starts with a denoiser, which counts as a stage.
    """
    stages, layers, images = flatten_chain(denoiser), flatten_chain(classifier), x[:2].clone()
    for stage in stages:
        if not isinstance(images := stage(images), Tensor) or images.ndim != 4:
            stages = [nn.Sequential(*stages)]  # its stages exchange something other than images
            return stages, classifier
    while len(layers) > 1 and getattr(output := layers[0](images), "shape", None) == images.shape:
        stages.append(layers.pop(0))
        images = output
    return stages, nn.Sequential(*layers)


def _replace_stages(
    stages: list[nn.Module], x: Tensor, threat: Threat
) -> dict[str, list[nn.Module]]:
    """Return the chains with approximate gradients, by the name of their backward pass."""
    pixel_eps = threat.eps if threat.norm == "Linf" else threat.eps / math.sqrt(x[0].numel())
    identities, replacements, images = [], [], x[:40]
    for stage in stages:
        outputs = _apply_stage(stage, images)
        identities.append(identity := LinearSurrogate(outputs.shape[1:]))
        is_useful = _has_useful_gradient(stage, identity, images[:_PROBE_IMAGE_COUNT], pixel_eps)
        replacements.append(
            {} if is_useful else _create_surrogates(stage, identity, images, pixel_eps)
        )
        images = outputs
    if not any(replacements):
        replacements = [{"identity": identity} for identity in identities]
    return {
        name: [
            SurrogateBackward(stage, options.get(name) or options[FITTED]) if options else stage
            for stage, options in zip(stages, replacements)
        ]
        for name in dict.fromkeys(name for options in replacements for name in options)
    }


def _create_surrogates(
    stage: nn.Module, identity: LinearSurrogate, x: Tensor, pixel_eps: float
) -> dict[str, nn.Module]:
    denoise = partial(_apply_stage, stage)
    fitted = fit_linear_surrogate(denoise, x, max(pixel_eps / 2, 4 / 255))
    surrogates = {FITTED: fitted, "identity": identity}
    if create_surrogate := SURROGATES.get(type(stage)):
        surrogates["surrogate"] = create_surrogate(stage)
    elif identity.output_shape == x.shape[1:]:
        probe_size = max(pixel_eps / 2, 2 / 255)
        surrogates[FINITE_DIFFERENCES] = FiniteDifferenceSurrogate(denoise, fitted, probe_size)
    return surrogates


@torch.no_grad()
def _apply_stage(stage: nn.Module, x: Tensor) -> Tensor:
    return stage(x.detach().clone())  # a stage may work in place


def _has_useful_gradient(stage: nn.Module, identity: nn.Module, x: Tensor, step: float) -> bool:
    """Test whether a step along the gradient moves the output as well as one along the identity's.

    The objective is the output's projection on a random direction. The test fails for a gradient
    that is zero, NaN, absent, shattered or misleading.
    """
    seed = int(torch.randint(1 << 62, ()))

    def apply(module: nn.Module, images: Tensor) -> Tensor:
        with fork_rng(seed):  # a randomized stage makes the same draw in every call
            return module(images.clone())

    def measure_gain(module: nn.Module) -> float:
        leaf = x.clone().requires_grad_()
        gradient = torch.autograd.grad(apply(module, leaf), leaf, direction)[0]
        scale = gradient.square().mean((1, 2, 3), keepdim=True).sqrt().clamp_min(1e-30)
        moved = (x + step * (gradient / scale).nan_to_num(0.0, 0.0, 0.0)).clamp(0, 1)
        return float(((apply(stage, moved).detach() - output) * direction).sum())

    output = apply(stage, x).detach()
    direction = torch.randn_like(output)
    try:
        gain = measure_gain(stage)
    except torch.OutOfMemoryError:
        raise
    except RuntimeError, NotImplementedError:  # for example, the stage converts to NumPy
        return False
    return gain > max(0.0, 0.7 * measure_gain(identity))


def _probe_margin(model: nn.Module, x: Tensor, threat: Threat) -> float:
    """Return the mean margin after a short attack, without early stopping, on a few images."""
    x = x[:_PROBE_IMAGE_COUNT]
    with torch.no_grad():
        predictions = model(x).argmax(1)
    images = run_mi_fgsm(model, x, predictions, threat, steps=_PROBE_STEPS)
    with torch.no_grad():
        return float(compute_margins(model(images), predictions).mean())
