"""What the pipeline steps share for the defenses that train a classifier of their own."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import pandas as pd

from advt_lib.evaluation import Report
from advt_lib.evaluation.plans import plan_report
from advt_lib.execution import Plan, gather, gather_by_name
from advt_lib.pipeline import Input, Setup
from advt_lib.pipeline.rows import add_run_columns, describe_network
from advt_lib.pipeline.steps import create_evaluation_config, create_full_mode_config
from advt_lib.training import Recipe, TrainedClassifier
from advt_lib.training.result import get_validation_score

# The plain classifier, and the tensor denoiser's reports for the paired tests.
REFERENCE_INPUTS = {
    "trained": Input("train"),
    "reference": Input("evaluate"),
    "full_reference": Input("full"),
}


def adapt_recipe(setup: Setup, template: Recipe, epochs: int) -> Recipe:
    """Return the first fold's recipe in `setup`, with the optimizer of `template` and `epochs`."""
    recipe = setup.get_recipes(0)[0]
    return replace(
        recipe,
        epochs=epochs,
        batch_size=min(recipe.batch_size, template.batch_size),
        optimizer=template.optimizer,
        learning_rate=template.learning_rate,
        weight_decay=template.weight_decay,
    )


def evaluate_defenses(
    setup: Setup,
    defenses: Mapping[str, TrainedClassifier],
    surrogate: TrainedClassifier | None,
    attack: str | None,
) -> Plan[dict[str, list[Report]]]:
    """Combine the evaluations of retrained classifiers into one plan.

    Args:
        setup: The dataset, threat and settings.
        defenses: The classifiers with their denoisers, by name.
        surrogate: The classifier of the transfer attacker, or None.
        attack: The unaware attacker's attack, or None for AutoAttack in the evaluation's mode.

    Returns:
        A plan whose value lists each one's reports. The best on validation images has a second
        report, in full mode, if the settings ask for one.
    """

    def get_best_score(name: str) -> float:
        return max(map(get_validation_score, defenses[name].history.to_dict("records")))

    best_name, plans = max(defenses, key=get_best_score), {}
    for name, trained in defenses.items():
        configs = [create_evaluation_config(setup, trained, surrogate, attack=attack)]
        full_config = create_full_mode_config(setup, trained, surrogate, attack=attack)
        if name == best_name and full_config:
            configs.append(full_config)
        plans[name] = gather(plan_report(config, trained.denoiser) for config in configs)
    return gather_by_name(plans)


def compare_with_reference(
    name: str, reports: Sequence[Report], reference: Report, full_reference: Report | None
) -> pd.DataFrame:
    """Create a defense's rows, with paired tests against the tensor denoiser.

    Args:
        name: The value of the column `defense`.
        reports: Its entry in the value of `evaluate_defenses`.
        reference, full_reference: The tensor denoiser's reports on the same images.

    Returns:
        A row for each attacker, and a white-box row for a report in full mode.
    """
    tables = []
    for report, other in zip(reports, (reference, full_reference)):
        assert other
        rows = report.table[report.table.denoiser == list(report.results)[-1]]
        if report is not reports[0]:
            rows = rows.query("attacker == 'white-box'")
        tests = [report.compare(None, other, attacker) for attacker in rows.attacker]
        verdicts, p_values = [test.verdict for test in tests], [test.p_value for test in tests]
        tables.append(rows.assign(versus_tensor=verdicts, p_value=p_values, defense=name))
    return pd.concat(tables)


def add_retraining_columns(
    setup: Setup,
    trained: TrainedClassifier,
    rows: pd.DataFrame,
    training: str | None,
    new_network: Recipe | None = None,
) -> pd.DataFrame:
    """Prepend the columns that describe the run and the retraining.

    Args:
        setup: The dataset, threat and settings.
        trained: The first fold's plain classifier.
        rows: The rows of one defense.
        training: A description of the further training, or None if there was none.
        new_network: The recipe of a network that was trained from scratch instead.

    Returns:
        Rows of `results.csv`.
    """
    rows = add_run_columns(setup, 0, trained, rows.assign(setting_rank=1))
    if training is None:
        return rows
    rows = rows.assign(n_train=len(setup.get_extension_split()[0]))
    if new_network:
        return rows.assign(classifier=describe_network(new_network), training=training)
    return rows.assign(training=f"{training}; before: " + rows.training)
