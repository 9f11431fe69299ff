"""The public functions that evaluate a denoiser."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
from torch import Tensor, nn

from advt_lib.attacks.budget import AttackBudget
from advt_lib.attacks.stages import Attack
from advt_lib.evaluation.config import Denoisers, EvaluationConfig
from advt_lib.evaluation.plans import plan_eps_curve, plan_report
from advt_lib.evaluation.report import Report
from advt_lib.execution import StorePath, run_plan
from advt_lib.threat import Threat


def evaluate(
    classifier: nn.Module,
    x: Tensor,
    y: Tensor,
    threat: Threat,
    denoiser: Denoisers = None,
    seed: int = 0,
    *,
    mode: str = "full",
    transfer: Any = None,
    attack: str | Tensor | None = None,
    extra: Mapping[str, Attack | Tensor] | None = None,
    surrogate: Denoisers = None,
    budget: AttackBudget | None = None,
    batch_size: int | None = None,
    n_white_box: int | None = None,
    store: StorePath | None = None,
    ray: bool | str = False,
) -> Report:
    """Measure the clean accuracy and that against each attacker, with and without the denoiser.

    Args:
        classifier: A module from images to logits.
        x: Test images, N × C × H × W floats in [0, 1].
        y: Their N labels.
        threat: The norm and eps of the perturbations.
        denoiser: A module from images to images, several by name, or None.
        seed: The seed of the attacks and of a randomized model.
        mode: "full" includes all of standard AutoAttack. "quick" omits the attacks that rarely
            succeed after margin PGD, and its accuracies are labelled so.
        transfer: Another classifier for the same task, for the transfer and the informed-transfer
            attacker. With a `Latent`, they also run the fused and the universal attack.
        attack: The attack of the paper's protocol, or its images. The default is AutoAttack, in its
            quick form in quick mode.
        extra: Additions to the white-box worst case, by name: attacked images, or functions
            `attack(model, x, y, threat)` that return images. `model` is the defended model with
            the best backward pass.
        surrogate: A differentiable approximation of the denoiser, or several by the denoisers'
            names. It is the first backward pass, ahead of those that are found automatically.
        budget: The steps, restarts, EOT samples and queries of the white-box attacker.
        batch_size: The number of images attacked at once. See `advt.attack`.
        n_white_box: If given, the white-box attacker gets only this many of the first images.
        store: A directory in which finished jobs are cached, so that an interrupted call resumes.
        ray: True to run the jobs on Ray on this machine, or a cluster's address.

    Returns:
        The accuracies, the attacked images and the findings.
    """
    config = EvaluationConfig(
        classifier,
        x,
        y,
        threat,
        seed,
        mode,
        transfer,
        attack,
        extra or {},
        batch_size,
        n_white_box,
        surrogate,
        budget,
    )
    return run_plan(plan_report(config, denoiser), store, ray, classifier)


def against_eps(
    classifier: nn.Module,
    x: Tensor,
    y: Tensor,
    threat: Threat,
    denoiser: Denoisers = None,
    seed: int = 0,
    *,
    eps: Sequence[float | str] | None = None,
    store: StorePath | None = None,
    ray: bool | str = False,
    **options: Any,
) -> pd.DataFrame:
    """Evaluate at several perturbation sizes.

    Args:
        classifier, x, y, threat, denoiser, seed, store, ray: See `evaluate`.
        eps: The sizes. The default is 0, ¼, ½, 1 and 2 times the threat's.
        **options: The other keyword arguments of `evaluate`.

    Returns:
        The rows of `Report.table` at each eps, with the columns norm and eps.
    """
    config = EvaluationConfig(classifier, x, y, threat, seed, **options)
    return run_plan(plan_eps_curve(config, denoiser, eps), store, ray, classifier)
