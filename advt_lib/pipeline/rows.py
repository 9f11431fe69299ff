"""Converting reports to rows of `results.csv`."""

import pandas as pd

from advt_lib.evaluation import Report
from advt_lib.models import SCALABLE_NETWORKS
from advt_lib.pipeline.setup import Setup
from advt_lib.training import Recipe, TrainedClassifier


def create_fold_rows(
    setup: Setup,
    fold: int,
    trained: TrainedClassifier,
    report: Report,
    full_report: Report | None,
    runners_up: Report,
) -> pd.DataFrame:
    """Create the rows of one fold.

    Args:
        setup: The dataset, threat and settings.
        fold: The fold.
        trained, report, full_report, runners_up: The values of the steps "train", "evaluate",
            "full" and "top-ten".

    Returns:
        A row for each denoiser, configuration and attacker.
    """
    tables = [create_report_rows(report)]
    if full_report:
        quick_denoisers = tables[0].query("attacker == 'white-box' and mode == 'quick'").denoiser
        rows = create_report_rows(full_report)
        tables.append(rows[(rows.attacker == "white-box") & rows.denoiser.isin(quick_denoisers)])
    rows = runners_up.table.query("denoiser != 'none'")
    tables.append(rows.assign(setting_rank=rows.denoiser.astype(int), denoiser="tensor"))
    return add_run_columns(setup, fold, trained, pd.concat(tables))


def create_report_rows(report: Report) -> pd.DataFrame:
    """Return the table of `report`, with the paired tests against its first denoiser."""
    tests = report.comparisons.rename(columns={"verdict": "versus_tensor"})
    tests = tests[["denoiser", "attacker", "versus_tensor", "p_value"]]
    return report.table.merge(tests, how="left").assign(setting_rank=1)


def add_run_columns(
    setup: Setup, fold: int, trained: TrainedClassifier, rows: pd.DataFrame
) -> pd.DataFrame:
    """Prepend the columns that describe `setup`, `fold` and its classifier `trained` to `rows`."""
    if (recipe := trained.recipe) is None:
        network, training = setup.get_result_settings()["model"], "given"
    else:
        network = describe_network(recipe)
        training = (
            f"plain, {recipe.epochs} epochs of {recipe.optimizer}, "
            f"learning rate {recipe.learning_rate:g}, weight decay {recipe.weight_decay:g}"
        )
    run_columns = {
        "profile": setup.profile,
        "dataset": setup.dataset,
        "norm": setup.threat.norm,
        "eps": setup.threat.eps,
        "fold": fold,
        "classifier": network,
        "training": training,
        "n_train": len(setup.get_split(fold)[0]),
    }
    leading = [*run_columns, "denoiser", "setting", "setting_rank", "ms_per_image"]
    return rows.assign(**run_columns)[[*leading, *(name for name in rows if name not in leading)]]


def describe_network(recipe: Recipe) -> str:
    """Return the name of the network of `recipe`, with its width and depth if it has them."""
    if recipe.classifier in SCALABLE_NETWORKS:
        return f"{recipe.classifier}-{recipe.width}x{recipe.depth}"
    return recipe.classifier
