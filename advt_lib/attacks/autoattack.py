"""AutoAttack (Croce and Hein, 2020) as a list of stages, built from pyautoattack's components.

Sequencing the components here lets the white-box attacker mix them with other attacks and report
progress. With ten classes or more, the standard sequence equals pyautoattack's bit for bit.

Every attack takes `model`, a module from images to logits; `x`, images of N × C × H × W; `y`, their
N labels; and `threat`. It returns attacked images of the shape of `x`.
"""

import logging
from functools import partial

import torch
from pyautoattack.autopgd_base import APGDAttack, APGDAttack_targeted
from pyautoattack.fab_pt import FABAttack_PT
from pyautoattack.square import SquareAttack
from torch import Tensor, nn
from torch.nn import functional as F

from advt_lib.attacks.stages import AttackStage, WorstCase
from advt_lib.attacks.victim import VictimModel
from advt_lib.threat import Threat

# pyautoattack would log every zero gradient. Our callers warn once instead.
_SILENT_LOGGER = logging.Logger("advt.autoattack", logging.ERROR)


def run_apgd(
    model: nn.Module,
    x: Tensor,
    y: Tensor,
    threat: Threat,
    *,
    loss: str = "ce",
    target_rank: int = 0,
    steps: int = 100,
    eot_samples: int = 1,
    return_max_loss: bool = False,
) -> Tensor:
    """Run Auto-PGD (Croce and Hein, 2020) once.

    Args:
        model, x, y, threat: See the module's docstring.
        loss: "ce" or "dlr"; with a target, "dlr" or "margin".
        target_rank: 0 for an untargeted attack, or k ≥ 2 to target the k-th most likely class.
        steps: The number of gradient steps.
        eot_samples: The number of gradients that each step averages.
        return_max_loss: If True, return the iterate of highest loss, not the last adversarial one.

    Returns:
        The attacked images.
    """
    options = {"n_iter": steps, "norm": threat.norm, "eps": threat.eps, "eot_iter": eot_samples}
    if target_rank:
        apgd = APGDAttack_targeted(model, logger=_SILENT_LOGGER, **options)
    else:
        apgd = APGDAttack(model, loss=loss, logger=_SILENT_LOGGER, **options)
    apgd.init_hyperparam(x)
    with torch.no_grad():
        if target_rank:
            apgd.y_target = target = model(x).sort(dim=1)[1][:, -target_rank]
            if loss == "margin":
                apgd.dlr_loss_targeted = lambda logits, y: (
                    logits.gather(1, target[:, None]) - logits.gather(1, y[:, None])
                )[:, 0]
        max_loss_images, _, _, adversarial = apgd.attack_single_run(x, y)
    return (max_loss_images if return_max_loss else adversarial).detach()


def run_max_loss_apgd(
    model: nn.Module, x: Tensor, y: Tensor, threat: Threat, *, steps: int = 100
) -> Tensor:
    """Return APGD's iterate of highest loss in `steps`. It transfers better than AutoAttack's."""
    return run_apgd(model, x, y, threat, steps=steps, return_max_loss=True)


def run_fab(model: nn.Module, x: Tensor, y: Tensor, threat: Threat, *, target_rank: int) -> Tensor:
    """Run targeted FAB (Croce and Hein, 2020) toward the `target_rank`-th most likely class.

    It minimizes the perturbation's norm, so its result may lie outside the threat.
    """
    fab = FABAttack_PT(model, norm=threat.norm, eps=threat.eps, targeted=True, device=x.device)
    fab.target_class = target_rank
    with torch.no_grad():
        return fab.attack_single_run(x, y, is_targeted=True)


def run_square(
    model: nn.Module, x: Tensor, y: Tensor, threat: Threat, *, queries: int = 5000
) -> Tensor:
    """Run the score-based Square attack (Andriushchenko et al., 2020) for `queries` passes."""
    height, width = x.shape[2:]
    tile_size = height // 5
    # In L2 its initial tiles overrun some shapes. Zero rows, which the model never sees, fix that.
    tiles_fit = tile_size > 0 and all(height % 5 // 2 <= s % tile_size for s in (height, width))
    padded = x if tiles_fit or threat.norm == "Linf" else F.pad(x, [0, 0, 0, -height % 5])
    square = SquareAttack(
        lambda query: model(query[:, :, :height]),
        norm=threat.norm,
        eps=threat.eps,
        n_queries=queries,
        resc_schedule=queries < 5000,
    )
    square.init_hyperparam(padded)
    return square.attack_single_run(padded, y)[1][:, :, :height]


def get_standard_stages(
    class_count: int, quick: bool = False, steps: int = 100
) -> list[AttackStage]:
    """List the stages of standard AutoAttack.

    Args:
        class_count: The model's number of classes. Targeted APGD's DLR loss needs four; with fewer,
            the logit margin replaces it.
        quick: If True, use fewer steps, targets and queries, and omit FAB.
        steps: The steps of each run of APGD, unless `quick`.

    Returns:
        APGD-CE, targeted APGD and FAB for each target, and Square.
    """
    ranks = range(2, 2 + min(class_count - 1, 3 if quick else 9))
    name, loss = ("apgd-t", "dlr") if class_count > 3 else ("apgd-margin", "margin")
    ce_steps, targeted_steps, queries = (40, 30, 100) if quick else (steps, steps, 5000)
    stages = [AttackStage("apgd-ce", partial(run_apgd, steps=ce_steps), 2 * ce_steps)]
    for rank in ranks:
        attack = partial(run_apgd, loss=loss, target_rank=rank, steps=targeted_steps)
        stages.append(AttackStage(name, attack, 2 * targeted_steps, reseed=rank == 2))
    if not quick:
        stages += [AttackStage("fab-t", partial(run_fab, target_rank=rank), 300) for rank in ranks]
    return [*stages, AttackStage("square", partial(run_square, queries=queries), queries)]


def get_eot_stages(class_count: int, eot_samples: int) -> list[AttackStage]:
    """List the stages for a randomized model of `class_count` classes, with `eot_samples`."""
    attack = partial(run_apgd, eot_samples=eot_samples, return_max_loss=True)
    losses = ["ce", "dlr"] if class_count > 3 else ["ce"]
    return [
        AttackStage(f"apgd-{loss} eot", partial(attack, loss=loss), 200 * eot_samples)
        for loss in losses
    ]


def run_autoattack(
    model: VictimModel,
    x: Tensor,
    y: Tensor,
    threat: Threat,
    *,
    quick: bool = False,
    component: str | None = None,
) -> Tensor:
    """Run AutoAttack.

    Args:
        model, x, y, threat: See the module's docstring.
        quick: See `get_standard_stages`.
        component: If given, run only the stages of this name.

    Returns:
        Adversarial images where the attack succeeded, and the clean images elsewhere.
    """
    stages = get_standard_stages(model.count_classes(x), quick)
    stages = [stage for stage in stages if component in (None, stage.name)]
    if not stages:
        raise ValueError(f"{component} is undefined with fewer than 4 classes. Use autoattack.")
    worst_case = WorstCase(x, y, threat, lambda *batch: model.is_correct(*batch).float())
    worst_case.add_images("clean", x)
    worst_case.run_stages(stages, model)
    return worst_case.images
