"""The settings, pipeline steps and tables of adversarial training."""

from dataclasses import dataclass, replace

import pandas as pd

from advt_lib.core.validation import parse_integer
from advt_lib.evaluation import Report
from advt_lib.execution import Plan, map_result
from advt_lib.extensions import retraining
from advt_lib.extensions.adversarial_training.plans import DEFAULT_RECIPE, plan_two_phase_training
from advt_lib.extensions.adversarial_training.regime import VALIDATION_IMAGE_COUNT
from advt_lib.models import SCALABLE_NETWORKS
from advt_lib.pipeline import Cost, Extension, ExtensionTables, Input, Setup, Step, Workload
from advt_lib.pipeline.setting_parsers import (
    allow_none,
    declare_setting,
    parse_boolean,
    parse_network,
)
from advt_lib.pipeline.steps import CLASSIFIER_INPUTS
from advt_lib.search import Search
from advt_lib.training import Recipe, TrainedClassifier

_NOTEBOOK = "extensions/adversarial_training"
_DEFENSE_NAMES = ("adversarial, fast", "adversarial, PGD")
_ROBUST_FRACTION = 0.4  # of the images, which the forecast expects to survive every attack


@dataclass(frozen=True)
class AdversarialSettings:
    """The settings of adversarial training. The defaults are the `laptop` profile's."""

    adversarial_classifier: str | None = declare_setting(
        None,
        allow_none(parse_network, "auto"),
        "network to train adversarially; auto continues from the first fold's classifier",
    )
    adversarial_width: int = declare_setting(
        80, parse_integer, "width of adversarial_classifier, where it has one"
    )
    adversarial_epochs: int = declare_setting(
        10, parse_integer, "epochs of adversarial training with N-FGSM"
    )
    pgd_epochs: int = declare_setting(
        3, parse_integer, "epochs of adversarial training with PGD, after those with N-FGSM"
    )
    pgd_steps: int = declare_setting(
        4, lambda name, value: parse_integer(name, value, 2), "steps of PGD in adversarial training"
    )
    adversarial_denoiser: bool = declare_setting(
        False, parse_boolean, "whether adversarial training includes the fold's tensor denoiser"
    )


def _get_recipe(setup: Setup) -> Recipe:
    """Return the first phase's recipe. A network trained from scratch keeps the batch size."""
    settings = setup.get_settings(AdversarialSettings)
    recipe = retraining.adapt_recipe(setup, DEFAULT_RECIPE, settings.adversarial_epochs)
    if (name := settings.adversarial_classifier) is None:
        return recipe
    is_scalable = name in SCALABLE_NETWORKS
    width, depth = (settings.adversarial_width, setup.settings.depth) if is_scalable else (0, 0)
    return replace(
        recipe, classifier=name, width=width, depth=depth, batch_size=setup.settings.batch_size
    )


def _train(
    setup: Setup, fold: int, trained: TrainedClassifier, search: Search
) -> Plan[dict[str, TrainedClassifier]]:
    settings, (train, val) = setup.get_settings(AdversarialSettings), setup.get_extension_split()
    plan = plan_two_phase_training(
        train,
        val,
        setup.threat,
        _get_recipe(setup),
        settings.pgd_epochs,
        settings.pgd_steps,
        search.best if settings.adversarial_denoiser else None,
        None if settings.adversarial_classifier else trained.classifier,
        setup.device,
    )
    return map_result(plan, lambda phases: dict(zip(_DEFENSE_NAMES, phases)))


def _measure_pass_seconds(workload: Workload) -> float:
    setup, seconds = workload.setup, workload.classifier_seconds
    if setup.get_settings(AdversarialSettings).adversarial_classifier:
        network = _get_recipe(setup).build_classifier(setup.data.image_shape[0], 10)
        seconds = workload.measure_seconds(network)
    if setup.get_settings(AdversarialSettings).adversarial_denoiser:
        seconds += workload.defended_seconds - workload.classifier_seconds
    return seconds


def _estimate_training(workload: Workload, fold: int) -> Cost:
    settings = workload.setup.get_settings(AdversarialSettings)
    pass_count = (
        5 * settings.adversarial_epochs + (3 + 2 * settings.pgd_steps) * settings.pgd_epochs
    )
    return Cost(pass_count * workload.train_count * _measure_pass_seconds(workload))


def _evaluate(
    setup: Setup,
    fold: int,
    defenses: dict[str, TrainedClassifier],
    surrogate: TrainedClassifier | None,
) -> Plan[dict[str, list[Report]]]:
    # Here the unaware attacker's AutoAttack costs as much as the white-box one, so it has its mode.
    attack = None if setup.settings.attack == "autoattack" else setup.settings.attack
    return retraining.evaluate_defenses(setup, defenses, surrogate, attack)


def _estimate_evaluation(workload: Workload, fold: int) -> Cost:
    estimate, pass_seconds = workload.estimate_attack_seconds, _measure_pass_seconds(workload)
    quick = workload.settings.mode == "quick"
    seconds = 2 * estimate(workload.test_count, pass_seconds, quick, _ROBUST_FRACTION)
    seconds += estimate(workload.full_count, pass_seconds, False, _ROBUST_FRACTION)
    return Cost(seconds, 5 * workload.test_count * workload.image_bytes)


def _create_tables(
    setup: Setup,
    defenses: dict[str, TrainedClassifier],
    reports: dict[str, list[Report]],
    trained: TrainedClassifier,
    reference: Report,
    full_reference: Report | None,
) -> ExtensionTables:
    settings = setup.get_settings(AdversarialSettings)
    fast = f"adversarial, {settings.adversarial_epochs} epochs of N-FGSM"
    pgd = (
        f"{fast}, then {settings.pgd_epochs} of PGD with {settings.pgd_steps} steps "
        "and averaged weights"
    )
    robust_count = min(VALIDATION_IMAGE_COUNT, len(setup.get_extension_split()[1]))
    tables, curves = [], []
    for name, training in zip(_DEFENSE_NAMES, (fast, pgd)):
        rows = retraining.compare_with_reference(name, reports[name], reference, full_reference)
        new_network = defenses[name].recipe if settings.adversarial_classifier else None
        tables.append(
            retraining.add_retraining_columns(setup, trained, rows, training, new_network)
        )
        curves.append(defenses[name].history.assign(defense=name, n_robust=robust_count))
    return ExtensionTables(pd.concat(tables), {"adversarial": pd.concat(curves)})


EXTENSION = Extension(
    name="adversarial",
    steps=(
        Step(
            "adversarial",
            "adversarial training",
            _NOTEBOOK,
            _train,
            _estimate_training,
            {"trained": Input("train"), "search": Input("tune")},
        ),
        Step(
            "adversarial-evaluate",
            "evaluation after adversarial training",
            _NOTEBOOK,
            _evaluate,
            _estimate_evaluation,
            {"defenses": Input("adversarial"), "surrogate": CLASSIFIER_INPUTS["surrogate"]},
        ),
    ),
    settings_type=AdversarialSettings,
    profile_settings={
        "demo": {"adversarial_epochs": 3, "pgd_epochs": 1, "pgd_steps": 3},
        "paper": {"adversarial_epochs": 30, "pgd_epochs": 30, "pgd_steps": 10},
    },
    create_tables=_create_tables,
    table_inputs={"defenses": Input("adversarial"), "reports": Input("adversarial-evaluate")}
    | retraining.REFERENCE_INPUTS,
    plots={
        "adversarial": "advt_lib.extensions.adversarial_training.plots:plot_adversarial_training"
    },
    is_defense=True,
)
