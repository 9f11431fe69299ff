"""The attacks by name, and the parsers of their options."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from advt_lib.attacks import foolbox_attacks
from advt_lib.attacks.autoattack import get_standard_stages, run_autoattack, run_max_loss_apgd
from advt_lib.attacks.margin_pgd import run_margin_pgd
from advt_lib.attacks.momentum import run_di_fgsm, run_mi_fgsm
from advt_lib.attacks.validation import check_attack_inputs
from advt_lib.core.images import check_labels
from advt_lib.core.validation import parse_choice, parse_integer, parse_number
from advt_lib.threat import Threat

# Each takes a model, images, labels and a threat. Its further parameters are its options.
ATTACKS: dict[str, Callable[..., Tensor]] = {
    "autoattack": run_autoattack,
    "autoattack-quick": partial(run_autoattack, quick=True),
    "apgd-ce": partial(run_autoattack, component="apgd-ce"),
    "apgd-t": partial(run_autoattack, component="apgd-t"),
    "fab-t": partial(run_autoattack, component="fab-t"),
    "square": partial(run_autoattack, component="square"),
    "apgd-transfer": run_max_loss_apgd,
    "margin-pgd": run_margin_pgd,
    "di-fgsm": run_di_fgsm,
    "mi-fgsm": run_mi_fgsm,
    "fgsm": foolbox_attacks.run_fgsm,
    "bim": foolbox_attacks.run_bim,
    "pgd": foolbox_attacks.run_pgd,
    "deepfool": foolbox_attacks.run_deepfool,
    "carlini-wagner": foolbox_attacks.run_carlini_wagner,
    "hop-skip-jump": foolbox_attacks.run_hop_skip_jump,
    "uniform": foolbox_attacks.add_uniform_noise,
    "gaussian": foolbox_attacks.add_gaussian_noise,
}
AUTOATTACK_NAMES = ("autoattack", "autoattack-quick")
_INTERNAL_PARAMETERS = ("quick", "component", "prune")


@dataclass(frozen=True)
class AttackInputs:
    """The validated arguments of an attack, against which its options are checked.

    Args:
        classifier: The model under attack.
        x: Images, N × C × H × W.
        y: Their N labels.
        threat: The threat model.
        class_count: The classifier's number of classes.
    """

    classifier: nn.Module
    x: Tensor
    y: Tensor
    threat: Threat
    class_count: int


def parse_inputs(classifier: nn.Module, x: Tensor, y: Tensor, threat: Threat) -> AttackInputs:
    """Validate the arguments, which `AttackInputs` describes, and return them together."""
    return AttackInputs(classifier, x, y, threat, check_attack_inputs(classifier, x, y, threat))


def _parse_target(value: Any, inputs: AttackInputs) -> Tensor:
    target = torch.as_tensor(value)
    target = target.expand_as(inputs.y) if target.ndim == 0 else target
    check_labels(target, len(inputs.y), inputs.class_count)
    return target


# A parser that returns a tensor must return one row for each image.
OPTION_PARSERS: dict[str, Callable[[Any, AttackInputs], Any]] = {
    "steps": lambda value, _: parse_integer("steps", value),
    "step_size": lambda value, _: parse_number("step_size", value),
    "restarts": lambda value, _: parse_integer("restarts", value),
    "eot_samples": lambda value, _: parse_integer("eot_samples", value),
    "queries": lambda value, _: parse_integer("queries", value),
    "min_scale": lambda value, _: parse_number("min_scale", value, 0.1, 1),
    "target": _parse_target,
}


def parse_options(name: str, options: Mapping[str, Any], inputs: AttackInputs) -> dict[str, Any]:
    """Validate the options of an attack.

    Args:
        name: A key of `ATTACKS`.
        options: The options as the user gave them. Those that are None are dropped.
        inputs: The attack's other arguments.

    Returns:
        The parsed options under their canonical names.
    """
    parameters = list(inspect.signature(ATTACKS[name]).parameters)[4:]
    parameters = [parameter for parameter in parameters if parameter not in _INTERNAL_PARAMETERS]
    if options and not parameters:
        raise ValueError(f"{name} takes no options, but got {', '.join(options)}.")
    parsed = {}
    for spelling, value in options.items():
        if value is not None:
            option = parse_choice(f"option of {name}", spelling, parameters)
            parser = OPTION_PARSERS.get(option)
            parsed[option] = parser(value, inputs) if parser else value
    return parsed


def get_component_names(name: str, class_count: int) -> list[str]:
    """List the single attacks that the attack `name` runs on a model of `class_count` classes."""
    if name not in AUTOATTACK_NAMES:
        return [name]
    stages = get_standard_stages(class_count, quick=name != "autoattack")
    return list(dict.fromkeys(stage.name for stage in stages))
