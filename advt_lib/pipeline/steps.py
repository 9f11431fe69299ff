"""The steps of the paper's pipeline.

Each has a function from its inputs to a plan, a cost estimate, and an entry of `CORE_STEPS`.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor, nn

from advt_lib.attacks.plans import plan_attack
from advt_lib.denoisers import BASELINES
from advt_lib.evaluation import EvaluationConfig, Report, gradient_masking
from advt_lib.evaluation.attackers import TRANSFER_ATTACKERS
from advt_lib.evaluation.plans import plan_attacker_images, plan_eps_curve, plan_report
from advt_lib.execution import Plan, gather_by_name, map_result, plan_value
from advt_lib.pipeline.cost import Cost, Workload
from advt_lib.pipeline.declarations import Input, Step
from advt_lib.pipeline.setup import Setup
from advt_lib.search import SPACES, Objective, Search, ValidationSet, get_space
from advt_lib.search.objective import create_validation_set
from advt_lib.search.plans import plan_best_of_each, plan_search
from advt_lib.search.schedule import get_rungs
from advt_lib.training import TrainedClassifier
from advt_lib.training.plans import plan_training

# The inputs of `create_evaluation_config`, and those of `collect_denoisers`.
CLASSIFIER_INPUTS = {
    "trained": Input("train"),
    "surrogate": Input("train", Setup.get_surrogate_fold),
}
DENOISER_INPUTS = {
    "search": Input("tune"),
    "authors_search": Input("tune-authors"),
    "baselines": Input("baselines"),
}
_VALIDATION_INPUTS = {"validation": Input("validation")}


def _train(setup: Setup, fold: int) -> Plan[TrainedClassifier]:
    settings, (train, val) = setup.settings, setup.get_split(fold)
    if (model := setup.pretrained_model) is not None:
        return plan_value(TrainedClassifier(model, None, pd.DataFrame(), pd.DataFrame()))
    class_count, recipes = len(setup.data.classes), setup.get_recipes(fold)
    return plan_training(
        train, val, class_count, recipes, setup.device, settings.pilot_epochs, settings.pilot_images
    )


def _estimate_training(workload: Workload, fold: int) -> Cost:
    settings, recipe_count = workload.settings, len(workload.setup.get_recipes(fold))
    pilot_count = recipe_count if recipe_count > 1 else 0
    pilot_images = min(settings.pilot_images or workload.train_count, workload.train_count)
    image_count = pilot_count * settings.pilot_epochs * pilot_images
    image_count += settings.epochs * workload.train_count
    pass_count = 3 * image_count + settings.epochs * workload.val_count  # a backward pass counts 2
    return Cost(pass_count * workload.classifier_seconds, (1 + pilot_count) * workload.weight_bytes)


def _attack(setup: Setup, fold: int, trained: TrainedClassifier) -> Plan[dict[str, Tensor]]:
    settings, plans = setup.settings, {}
    for part in ("val", "test"):
        x, y = setup.get_images(part, fold)
        plans[part] = plan_attack(
            settings.attack,
            trained.classifier,
            x,
            y,
            setup.threat,
            settings.seed,
            settings.attack_batch,
        )
    return gather_by_name(plans)


def _estimate_attack(workload: Workload, fold: int) -> Cost:
    counts = (workload.search_count, workload.test_count)
    return Cost(
        sum(map(workload.estimate_unaware_seconds, counts)), sum(counts) * workload.image_bytes
    )


def _get_search_surrogate_fold(setup: Setup, fold: int) -> int | None:
    needs_surrogate = setup.settings.search_attacker in TRANSFER_ATTACKERS
    return setup.get_surrogate_fold(fold) if needs_surrogate else None


def _prepare_search(
    setup: Setup,
    fold: int,
    trained: TrainedClassifier,
    attacked: Mapping[str, Tensor],
    surrogate: TrainedClassifier | None,
) -> Plan[ValidationSet]:
    settings, (x, y) = setup.settings, setup.get_images("val", fold)
    objective = Objective(settings.weight, settings.clean_floor, settings.search_attacker)
    config = EvaluationConfig(
        trained.classifier,
        x,
        y,
        setup.threat,
        settings.seed,
        transfer=surrogate.classifier if surrogate else None,
        attack=attacked["val"],
        batch_size=settings.attack_batch,
    )
    plan = plan_attacker_images(objective.attacker, config)
    return map_result(plan, partial(create_validation_set, config, objective, setup.get_seed(fold)))


def _estimate_preparation(workload: Workload, fold: int) -> Cost:
    attacker = workload.settings.search_attacker
    step_count = 0 if attacker == "unaware" else 120 if attacker in TRANSFER_ATTACKERS else 20
    return Cost(2 * step_count * workload.search_count * workload.classifier_seconds)


def _tune(setup: Setup, fold: int, validation: ValidationSet) -> Plan[Search]:
    settings = setup.settings
    space = get_space(settings.space, setup.data.image_shape)
    return plan_search(validation, space, settings.trials, settings.sampler)


def _tune_authors(setup: Setup, fold: int, validation: ValidationSet) -> Plan[Search | None]:
    settings, space = setup.settings, SPACES["authors"]
    if not settings.authors_space or get_space(settings.space, setup.data.image_shape) == space:
        return plan_value(None)
    return plan_search(validation, space, settings.trials, settings.sampler)


def _tune_baselines(
    setup: Setup, fold: int, validation: ValidationSet
) -> Plan[dict[str, nn.Module]]:
    baselines = BASELINES if fold < setup.settings.baseline_folds else {}
    return plan_best_of_each(validation, {**baselines, **setup.user_denoisers})


def _estimate_trial_seconds(
    workload: Workload, image_count: int, pass_seconds: float
) -> float | np.ndarray:
    seconds = 2 * image_count * pass_seconds
    if workload.settings.search_attacker == "white-box":
        return seconds + workload.estimate_attack_seconds(image_count, pass_seconds, quick=True)
    if workload.settings.search_attacker == "informed-transfer":
        return seconds + 80 * image_count * pass_seconds
    return seconds


def _estimate_search(workload: Workload, fold: int) -> Cost:
    sizes = (workload.settings.trials, workload.search_count)
    rungs = get_rungs(*sizes) if workload.settings.sampler == "tpe" else [sizes]
    seconds = sum(
        trial_count * (0.1 + _estimate_trial_seconds(workload, count, workload.defended_seconds))
        for trial_count, count in rungs
    )
    return Cost(5 + seconds)  # with the start of Tune's actors


def _estimate_authors_search(workload: Workload, fold: int) -> Cost:
    return _estimate_search(workload, fold) if workload.settings.authors_space else Cost()


def _estimate_baselines(workload: Workload, fold: int) -> Cost:
    count = sum(map(len, BASELINES.values())) if fold < workload.settings.baseline_folds else 0
    return Cost(
        count
        * _estimate_trial_seconds(workload, workload.search_count, workload.classifier_seconds)
    )


def create_evaluation_config(
    setup: Setup,
    trained: TrainedClassifier,
    surrogate: TrainedClassifier | None,
    image_count: int | None = None,
    **overrides: Any,
) -> EvaluationConfig:
    """Configure an evaluation on the test images according to the settings.

    Args:
        setup: The dataset, threat and settings.
        trained: The classifier to evaluate.
        surrogate: The classifier of the transfer attacker, or None.
        image_count: If given, use only this many of the first test images.
        **overrides: Other values for the fields `mode`, `attack` and `n_white_box`.

    Returns:
        The configuration.
    """
    settings, (x, y) = setup.settings, setup.get_images("test")
    options: dict[str, Any] = {
        "mode": settings.mode,
        "attack": settings.attack,
        "n_white_box": settings.n_white_box,
    }
    return EvaluationConfig(
        trained.classifier,
        x[:image_count],
        y[:image_count],
        setup.threat,
        settings.seed,
        transfer=surrogate.classifier if surrogate else None,
        batch_size=settings.attack_batch,
        **options | overrides,
    )


def create_full_mode_config(
    setup: Setup, trained: TrainedClassifier, surrogate: TrainedClassifier | None, **overrides: Any
) -> EvaluationConfig | None:
    """Like `create_evaluation_config`, in full mode on `n_full` images.

    Returns None if `n_full` is 0, or if the setting `mode` is already "full".
    """
    if setup.settings.mode == "full" or not setup.settings.n_full:
        return None
    overrides |= {"mode": "full", "n_white_box": None}
    return create_evaluation_config(setup, trained, surrogate, setup.settings.n_full, **overrides)


def collect_denoisers(
    search: Search, authors_search: Search | None, baselines: Mapping[str, nn.Module]
) -> dict[str, nn.Module]:
    """Return the best denoisers of `search` and `authors_search`, and the `baselines`, by name."""
    searches = {"tensor": search, "tensor-authors": authors_search}
    return {name: value.best for name, value in searches.items() if value} | dict(baselines)


def _evaluate(
    setup: Setup,
    fold: int,
    trained: TrainedClassifier,
    surrogate: TrainedClassifier | None,
    **inputs: Any,
) -> Plan[Report]:
    return plan_report(
        create_evaluation_config(setup, trained, surrogate), collect_denoisers(**inputs)
    )


def _evaluate_full_mode(
    setup: Setup,
    fold: int,
    trained: TrainedClassifier,
    surrogate: TrainedClassifier | None,
    **inputs: Any,
) -> Plan[Report | None]:
    config = create_full_mode_config(setup, trained, surrogate)
    return plan_report(config, collect_denoisers(**inputs)) if config else plan_value(None)


def _count_denoisers(workload: Workload, fold: int) -> int:
    baseline_count = len(BASELINES) if fold < workload.settings.baseline_folds else 0
    return 1 + workload.settings.authors_space + len(workload.setup.user_denoisers) + baseline_count


def _estimate_evaluation(workload: Workload, fold: int) -> Cost:
    denoiser_count = _count_denoisers(workload, fold)
    checked_count = min(gradient_masking.IMAGE_COUNT, workload.white_box_count)
    seconds = denoiser_count * workload.estimate_white_box_seconds()
    seconds += (1 + denoiser_count) * checked_count * 200 * workload.mixed_seconds
    if workload.setup.get_surrogate_fold(fold) is not None:
        seconds += 240 * workload.test_count * workload.classifier_seconds
        seconds += 80 * denoiser_count * workload.test_count * workload.mixed_seconds
    return Cost(seconds, (4 + 3 * denoiser_count) * workload.test_count * workload.image_bytes)


def _estimate_full_mode(workload: Workload, fold: int) -> Cost:
    denoiser_count = _count_denoisers(workload, fold)
    disk_bytes = (1 + denoiser_count) * workload.full_count * workload.image_bytes
    return Cost(denoiser_count * workload.estimate_full_mode_seconds(), disk_bytes)


def _compute_eps_curve(
    setup: Setup, fold: int, trained: TrainedClassifier, search: Search
) -> Plan[pd.DataFrame | None]:
    if not (image_count := setup.settings.n_curve):
        return plan_value(None)
    overrides = {"mode": "quick", "attack": None, "n_white_box": None}
    config = create_evaluation_config(setup, trained, None, image_count, **overrides)
    return plan_eps_curve(config, search.best)


def _estimate_eps_curve(workload: Workload, fold: int) -> Cost:
    image_count = workload.settings.n_curve
    seconds = workload.estimate_attack_seconds(image_count, 2 * workload.mixed_seconds, quick=True)
    return Cost(4 * seconds, 14 * image_count * workload.image_bytes)


def _score_runners_up(
    setup: Setup,
    fold: int,
    trained: TrainedClassifier,
    surrogate: TrainedClassifier | None,
    search: Search,
    report: Report,  # its step has attacked the images that are scored here
) -> Plan[Report]:
    denoisers = {str(rank): denoiser for rank, denoiser in enumerate(search.top(10)[1:], 2)}
    config = create_evaluation_config(setup, trained, surrogate)
    return plan_report(config, denoisers, adaptive=False)


def _estimate_runners_up(workload: Workload, fold: int) -> Cost:
    return Cost(9 * 5 * workload.test_count * workload.defended_seconds)


CORE_STEPS = (
    Step(
        "train",
        "classifiers",
        "01_train_folds",
        _train,
        _estimate_training,
        depends_on_threat=False,
    ),
    Step(
        "attack",
        "attacked images",
        "02_generate_attacks",
        _attack,
        _estimate_attack,
        {"trained": Input("train")},
    ),
    Step(
        "validation",
        "validation images of the search's attacker",
        "03_tune_denoiser",
        _prepare_search,
        _estimate_preparation,
        {
            "trained": Input("train"),
            "attacked": Input("attack"),
            "surrogate": Input("train", _get_search_surrogate_fold),
        },
    ),
    Step(
        "tune",
        "search for the denoiser's configuration",
        "03_tune_denoiser",
        _tune,
        _estimate_search,
        _VALIDATION_INPUTS,
        use_tune=True,
    ),
    Step(
        "tune-authors",
        "search in the authors' space",
        "03_tune_denoiser",
        _tune_authors,
        _estimate_authors_search,
        _VALIDATION_INPUTS,
        use_tune=True,
    ),
    Step(
        "baselines",
        "choice of the baselines' parameters",
        "03_tune_denoiser",
        _tune_baselines,
        _estimate_baselines,
        _VALIDATION_INPUTS,
    ),
    Step(
        "evaluate",
        "evaluation on test images",
        "04_evaluate_defense",
        _evaluate,
        _estimate_evaluation,
        DENOISER_INPUTS | CLASSIFIER_INPUTS,
    ),
    Step(
        "full",
        "white-box attack in full mode",
        "04_evaluate_defense",
        _evaluate_full_mode,
        _estimate_full_mode,
        DENOISER_INPUTS | CLASSIFIER_INPUTS,
        first_fold_only=True,
    ),
    Step(
        "curve",
        "accuracy against eps",
        "04_evaluate_defense",
        _compute_eps_curve,
        _estimate_eps_curve,
        {"trained": Input("train"), "search": Input("tune")},
        first_fold_only=True,
    ),
    Step(
        "top-ten",
        "test accuracy of the ten best configurations",
        "05_accuracy_distributions",
        _score_runners_up,
        _estimate_runners_up,
        {"report": Input("evaluate"), "search": Input("tune")} | CLASSIFIER_INPUTS,
    ),
)
