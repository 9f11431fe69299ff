"""Checks that a model, images, labels and a threat are compatible."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from advt_lib.attacks.victim import prepare_for_attack
from advt_lib.core.images import check_images, check_labels
from advt_lib.threat import Threat


def check_model_inputs(model: nn.Module, x: Tensor, y: Tensor) -> int:
    """Raise an error unless `model` classifies the images `x`, and the labels `y` are its classes.

    Returns:
        The model's number of classes.
    """
    check_images(x)
    with prepare_for_attack(model, 0) as victim:
        sample = x[:1] if len(x) else x.new_zeros(1, *x.shape[1:])
        class_count = victim.count_classes(sample.to(victim.device, torch.float32))
    check_labels(y, len(x), class_count)
    return class_count


def check_attack_inputs(model: nn.Module, x: Tensor, y: Tensor, threat: Threat) -> int:
    """Like `check_model_inputs` for `model`, `x` and `y`, and check the type of `threat`."""
    if not isinstance(threat, Threat):
        raise TypeError(
            f'threat must be a Threat, such as Threat("Linf", "8/255"), not {threat!r}.'
        )
    return check_model_inputs(model, x, y)


def check_ensemble_inputs(
    models: Iterable[nn.Module], x: Tensor, y: Tensor, threat: Threat
) -> None:
    """Like `check_attack_inputs` for each of `models`, which must have the same class count."""
    class_counts = {check_attack_inputs(model, x, y, threat) for model in models}
    if len(class_counts) > 1:
        raise ValueError(
            f"The classifiers have different numbers of classes: {sorted(class_counts)}."
        )


def check_attacked_images(name: str, x: Tensor, attacked: object, threat: Threat) -> None:
    """Raise an error that names the attack `name` unless `attacked` is within `threat` of `x`."""
    if not isinstance(attacked, Tensor):
        raise TypeError(
            f"Attack {name!r} must return a tensor of images, not {type(attacked).__name__}."
        )
    try:
        threat.check(x, attacked.detach().to(x.device))
    except ValueError as error:
        raise ValueError(f"Attack {name!r}: {error}") from None
