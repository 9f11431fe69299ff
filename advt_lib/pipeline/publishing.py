"""Writing an experiment's results to its directory of results."""

from collections.abc import Iterable

import pandas as pd

from advt_lib import store
from advt_lib.core.validation import parse_choice
from advt_lib.pipeline.declarations import EXTENSIONS, Input
from advt_lib.pipeline.resolver import StepResolver
from advt_lib.pipeline.rows import create_fold_rows
from advt_lib.pipeline.setup import Setup
from advt_lib.results import Results

_ROW_INPUTS = {
    "runners_up": Input("top-ten"),
    "report": Input("evaluate"),
    "full_report": Input("full", lambda setup, fold: 0 if fold == 0 else None),
    "trained": Input("train"),
}


def publish_folds(resolver: StepResolver, folds: Iterable[int] | None = None) -> Results:
    """Write the rows of some folds. With fold 0, also publish the setting `defenses`.

    Args:
        resolver: Computes the steps that are missing.
        folds: The folds; all by default. The rows of other folds stay in the file.

    Returns:
        The directory of results.
    """
    folds = list(resolver.setup.folds if folds is None else folds)
    results = _write_fold_rows(resolver, folds)
    if 0 in folds:
        for name in resolver.setup.settings.defenses:
            publish_extension(resolver, name)
    return results


def publish_extension(resolver: StepResolver, name: str) -> Results:
    """Write an extension's tables. If it has rows, also write the first fold's, for comparison.

    Args:
        resolver: Computes the steps that are missing.
        name: A key of `EXTENSIONS`.

    Returns:
        The directory of results.
    """
    setup, extension = resolver.setup, EXTENSIONS[parse_choice("extension", name, EXTENSIONS)]
    (inputs,) = resolver.resolve_inputs(extension.table_inputs, [0])
    tables, results = extension.create_tables(setup, **inputs), Results(setup.results_directory)
    if tables.rows is not None:
        _write_fold_rows(resolver, [0])
        _write_rows(setup, tables.rows)
    for table_name, table in tables.extras.items():
        results.write_extra_table(setup.dataset, setup.threat, table_name, table)
    return results


def _write_fold_rows(resolver: StepResolver, folds: list[int]) -> Results:
    inputs = resolver.resolve_inputs(_ROW_INPUTS, folds)
    rows = [create_fold_rows(resolver.setup, fold, **values) for fold, values in zip(folds, inputs)]
    return _write_rows(resolver.setup, pd.concat(rows))


def _write_rows(setup: Setup, rows: pd.DataFrame) -> Results:
    results = Results(setup.results_directory)
    metadata = {"settings": setup.get_result_settings(), **store.get_environment()}
    results.replace_rows(setup.dataset, setup.threat, rows, metadata)
    return results
