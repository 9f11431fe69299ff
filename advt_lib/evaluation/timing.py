"""Measuring the run time of a module."""

import time

import torch
from torch import Tensor, nn

from advt_lib.attacks.victim import prepare_for_attack
from advt_lib.evaluation.defended import DefendedModel


@torch.no_grad()
def measure_seconds_per_image(module: nn.Module, x: Tensor) -> float:
    """Return the shortest of three forward passes of `module` on the images `x`, per image."""
    durations = []
    for _ in range(3):
        images, start_time = x.clone(), time.perf_counter()
        module(images).sum().item()  # reading a value synchronizes with a GPU
        durations.append(time.perf_counter() - start_time)
    return min(durations) / len(x)


def time_denoiser(classifier: nn.Module, denoiser: nn.Module, x: Tensor) -> float:
    """Return the milliseconds per image of `denoiser` on `x`, on the device of `classifier`."""
    with prepare_for_attack(DefendedModel(classifier, denoiser), 0) as victim:
        return 1000 * measure_seconds_per_image(denoiser, x.to(victim.device, victim.dtype))
