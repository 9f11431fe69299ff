"""The settings, pipeline steps and tables of fine-tuning."""

from dataclasses import dataclass

from advt_lib.core.validation import parse_integer
from advt_lib.evaluation import Report
from advt_lib.evaluation.attackers import ATTACKERS
from advt_lib.execution import Plan, gather_by_name
from advt_lib.extensions import retraining
from advt_lib.extensions.fine_tuning.candidates import get_rank_candidates
from advt_lib.extensions.fine_tuning.plans import (
    DEFAULT_RECIPE,
    PILOT_IMAGE_COUNT,
    plan_fine_tuning,
)
from advt_lib.pipeline import Cost, Extension, ExtensionTables, Input, Setup, Step, Workload
from advt_lib.pipeline.setting_parsers import create_choice_parser, declare_setting
from advt_lib.pipeline.steps import CLASSIFIER_INPUTS
from advt_lib.search import Search
from advt_lib.training import TrainedClassifier

_NOTEBOOK = "extensions/fine_tuning"
_DEFENSE_NAME = "tensor, fine-tuned"


@dataclass(frozen=True)
class FineTuningSettings:
    """The settings of fine-tuning. The defaults are the `laptop` profile's."""

    fine_tune_epochs: int = declare_setting(
        3, parse_integer, "epochs of fine-tuning on denoised images"
    )
    fine_tune_attacker: str = declare_setting(
        "transfer",
        create_choice_parser(ATTACKERS),
        "attacker against which fine-tuning chooses the ranks",
    )


def _fine_tune(
    setup: Setup, fold: int, trained: TrainedClassifier, search: Search
) -> Plan[dict[str, TrainedClassifier]]:
    (train, val), candidates = setup.get_extension_split(), get_rank_candidates(search.best)
    settings = setup.get_settings(FineTuningSettings)
    recipe = retraining.adapt_recipe(setup, DEFAULT_RECIPE, settings.fine_tune_epochs)
    plan = plan_fine_tuning(
        trained.classifier,
        train,
        val,
        candidates,
        setup.threat,
        recipe,
        0,
        setup.device,
        settings.fine_tune_attacker,
    )
    return gather_by_name({_DEFENSE_NAME: plan})


def estimate_retraining_seconds(
    workload: Workload, pilot_count: int, epochs: int, forward_seconds: float
) -> float:
    """Estimate the time of fine-tuning.

    Args:
        workload: The sizes and timings.
        pilot_count: The number of pilot runs.
        epochs: The epochs of the full run.
        forward_seconds: The time of one image's pass through the denoiser and the classifier.

    Returns:
        The time of all runs.
    """
    pilot_images = pilot_count * min(PILOT_IMAGE_COUNT, workload.train_count)
    image_count = pilot_images + epochs * workload.train_count
    return image_count * (2 * workload.classifier_seconds + forward_seconds)


def _estimate_training(workload: Workload, fold: int) -> Cost:
    epochs = workload.setup.get_settings(FineTuningSettings).fine_tune_epochs
    seconds = estimate_retraining_seconds(workload, 4, epochs, workload.defended_seconds)
    return Cost(seconds, 7 * workload.weight_bytes)


def _evaluate(
    setup: Setup,
    fold: int,
    defenses: dict[str, TrainedClassifier],
    surrogate: TrainedClassifier | None,
) -> Plan[dict[str, list[Report]]]:
    return retraining.evaluate_defenses(setup, defenses, surrogate, setup.settings.attack)


def _estimate_evaluation(workload: Workload, fold: int) -> Cost:
    seconds = workload.estimate_unaware_seconds(workload.test_count)
    seconds += workload.estimate_white_box_seconds() + workload.estimate_full_mode_seconds()
    return Cost(seconds, 5 * workload.test_count * workload.image_bytes)


def _create_tables(
    setup: Setup,
    defenses: dict[str, TrainedClassifier],
    reports: dict[str, list[Report]],
    trained: TrainedClassifier,
    reference: Report,
    full_reference: Report | None,
) -> ExtensionTables:
    rows = retraining.compare_with_reference(
        _DEFENSE_NAME, reports[_DEFENSE_NAME], reference, full_reference
    )
    epochs = setup.get_settings(FineTuningSettings).fine_tune_epochs
    training = f"fine-tuned, {epochs} epochs on denoised images"
    rows = retraining.add_retraining_columns(setup, trained, rows, training)
    return ExtensionTables(rows, {"fine_tuning": defenses[_DEFENSE_NAME].pilots})


EXTENSION = Extension(
    name="fine-tuning",
    steps=(
        Step(
            "fine-tuning",
            "fine-tuned classifier",
            _NOTEBOOK,
            _fine_tune,
            _estimate_training,
            {"trained": Input("train"), "search": Input("tune")},
        ),
        Step(
            "fine-tuning-evaluate",
            "evaluation after fine-tuning",
            _NOTEBOOK,
            _evaluate,
            _estimate_evaluation,
            {"defenses": Input("fine-tuning"), "surrogate": CLASSIFIER_INPUTS["surrogate"]},
        ),
    ),
    settings_type=FineTuningSettings,
    profile_settings={
        "demo": {"fine_tune_epochs": 1},
        "demo/digits": {"fine_tune_epochs": 2},
        "paper": {"fine_tune_epochs": 10},
    },
    create_tables=_create_tables,
    table_inputs={"defenses": Input("fine-tuning"), "reports": Input("fine-tuning-evaluate")}
    | retraining.REFERENCE_INPUTS,
    plots={"fine_tuning": "advt_lib.extensions.fine_tuning.plots:plot_fine_tuning"},
    is_defense=True,
)
