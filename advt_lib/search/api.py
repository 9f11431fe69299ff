"""The public functions that tune denoisers."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from torch import Tensor, nn

from advt_lib.attacks.validation import check_attack_inputs
from advt_lib.core.state import get_device_and_dtype
from advt_lib.core.validation import parse_choice, parse_integer
from advt_lib.denoisers import BASELINES
from advt_lib.evaluation import EvaluationConfig
from advt_lib.evaluation.plans import plan_attacker_images
from advt_lib.execution import PlanRun, StorePath, finish_run, run_plan
from advt_lib.search.objective import Objective, ValidationSet, create_validation_set
from advt_lib.search.plans import plan_best_of_each, plan_exhaustive_search, plan_search
from advt_lib.search.result import Search
from advt_lib.search.schedule import SAMPLERS
from advt_lib.search.space import Space, get_space
from advt_lib.threat import Threat


def tune(
    classifier: nn.Module,
    x: Tensor,
    y: Tensor,
    threat: Threat,
    trials: int = 50,
    seed: int = 0,
    *,
    space: Space | str | Sequence[nn.Module] = "default",
    sampler: str = "tpe",
    objective: Objective | None = None,
    attack: str | Tensor = "autoattack",
    transfer: Any = None,
    store: StorePath | None = None,
    ray: bool | str = False,
) -> Search:
    """Search for the denoiser with the highest mean of clean and adversarial accuracy.

    This is the search of Bhattarai et al. (2023).

    Args:
        classifier: A module from images to logits.
        x: Validation images, N × C × H × W floats in [0, 1]. Never pass test images.
        y: Their N labels.
        threat: The norm and eps of the perturbations.
        trials: The number of configurations to try.
        seed: The seed of the sampler and of the attacks.
        space: A `Space`, a key of `advt_lib.search.SPACES`, or a list of any denoisers to score.
        sampler: "tpe" proposes with Optuna and stops poor configurations early. "random" scores
            random configurations on all images, as the authors did.
        objective: The score to maximize. The default is the paper's.
        attack: The attack of the paper's protocol, or its images.
        transfer: Another classifier. The objectives "transfer" and "informed-transfer" require it.
        store: A directory in which finished trials are cached.
        ray: True to run the trials with Ray Tune on this machine, or a cluster's address. The
            choice is the same as in the calling process.

    Returns:
        The best denoiser and all trials.
    """
    check_attack_inputs(classifier, x, y, threat)
    trials, sampler = parse_integer("trials", trials), parse_choice("sampler", sampler, SAMPLERS)
    if isinstance(space, Space | str):
        space = get_space(space, x.shape[1:])
    elif not space or not all(isinstance(denoiser, nn.Module) for denoiser in space):
        raise TypeError("space must be a Space, the name of one, or a list of denoisers.")
    validation = _attack_validation_images(
        classifier, x, y, threat, seed, objective, attack, transfer, store, ray
    )
    if isinstance(space, Space):
        run = PlanRun(plan_search(validation, space, trials, sampler), store)
    else:
        run = PlanRun(plan_exhaustive_search(validation, space), store)
    search = finish_run(run, ray, device=get_device_and_dtype(classifier)[0].type, use_tune=True)
    return replace(search, result_grid=run.result_grid)


def tune_baselines(
    classifier: nn.Module,
    x: Tensor,
    y: Tensor,
    threat: Threat,
    seed: int = 0,
    *,
    objective: Objective | None = None,
    attack: str | Tensor = "autoattack",
    transfer: Any = None,
    store: StorePath | None = None,
) -> dict[str, nn.Module]:
    """Choose the parameter of each baseline on validation images.

    Args:
        classifier, x, y, threat, seed, objective, attack, transfer, store: See `tune`.

    Returns:
        The best denoisers under "jpeg", "blur", "median" and "bit-depth".
    """
    check_attack_inputs(classifier, x, y, threat)
    validation = _attack_validation_images(
        classifier, x, y, threat, seed, objective, attack, transfer, store
    )
    return run_plan(plan_best_of_each(validation, BASELINES), store)


def _attack_validation_images(
    classifier: nn.Module,
    x: Tensor,
    y: Tensor,
    threat: Threat,
    seed: int,
    objective: Objective | None,
    attack: str | Tensor,
    transfer: Any,
    store: StorePath | None,
    ray: bool | str = False,
) -> ValidationSet:
    if len(x) == 0:
        raise ValueError("x holds no images to tune on.")
    seed, objective = parse_integer("seed", seed, 0), objective or Objective()
    config = EvaluationConfig(classifier, x, y, threat, seed, transfer=transfer, attack=attack)
    images = run_plan(plan_attacker_images(objective.attacker, config), store, ray, classifier)
    return create_validation_set(config, objective, seed, images)
