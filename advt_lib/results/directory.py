"""Reading and writing the tables of a results directory. `docs/formats.md` lists their columns."""

import json
import os
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import FileLock

from advt_lib.core.files import write_atomically
from advt_lib.results import formats
from advt_lib.results.comparison import comparison
from advt_lib.results.extras import EXTRA_TABLES
from advt_lib.results.rows import fill_defense_column, matches_dataset_and_threat
from advt_lib.threat import Threat

_REQUIRED_COLUMNS = (
    "profile",
    "dataset",
    "norm",
    "eps",
    "fold",
    "denoiser",
    "setting_rank",
    "attacker",
    "attack",
    "mode",
    "n",
    "accuracy",
    "ci_low",
    "ci_high",
)
_DECIMALS_BY_COLUMN = {"accuracy": 6, "ci_low": 6, "ci_high": 6, "ms_per_image": 4, "p_value": 6}
_LOCK_FILE_NAME = ".results.lock"


def get_file_stem(dataset: str, threat: Threat) -> str:
    """Return the prefix of the file names of one dataset and threat, such as "cifar10_Linf".

    The prefix omits eps, because a results directory holds one eps for each norm.

    Args:
        dataset: The name of the dataset.
        threat: The threat model.
    """
    return f"{dataset}_{threat.norm}"


class Results:
    """A directory with `results.csv` and the tables and figures that are derived from it.

    Args:
        folder: The path of the directory. The first write creates it.

    Attributes:
        folder: The path of the directory.
        file: The path of its `results.csv`.
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder)
        self.file = self.folder / "results.csv"

    def table(self) -> pd.DataFrame:
        """Read all rows of `results.csv`.

        Raises:
            ValueError: If the file cannot be parsed, or a required column has missing values.
        """
        table = _read_csv(self.file)
        incomplete_columns = [
            name for name in _REQUIRED_COLUMNS if name not in table or table[name].isna().any()
        ]
        if incomplete_columns:
            raise ValueError(
                f"{self.file} is truncated or corrupt: values are missing in the columns "
                f"{', '.join(incomplete_columns)}. Delete the file and run the pipeline again."
            )
        return fill_defense_column(table)

    def rows(self, dataset: str, threat: Threat) -> pd.DataFrame:
        """Read the rows of one dataset and threat from `results.csv`.

        Args:
            dataset: The name of the dataset.
            threat: The threat model.

        Returns:
            The matching rows of `table()`, which may be none.
        """
        table = self.table()
        return table[matches_dataset_and_threat(table, dataset, threat)]

    def replace_rows(
        self, dataset: str, threat: Threat, rows: pd.DataFrame, metadata: dict[str, Any]
    ) -> None:
        """Write rows of one dataset and threat to `results.csv`, and keep the file's other rows.

        Args:
            dataset: The name of the dataset.
            threat: The threat model.
            rows: A table with the columns of `results.csv`. It replaces the existing rows of the
                same dataset, threat, fold and defense.
            metadata: The settings and the environment that produced `rows`. They are written to
                `<dataset>_<norm>_settings.json`.
        """
        self.folder.mkdir(parents=True, exist_ok=True)
        with FileLock(self.folder / _LOCK_FILE_NAME):
            table = fill_defense_column(rows).reset_index(drop=True).round(_DECIMALS_BY_COLUMN)
            defense_order = list(table.defense)
            if self.file.exists():
                existing = self.table()
                is_selected = matches_dataset_and_threat(existing, dataset, threat)
                is_replaced = is_selected & _get_row_keys(existing).isin(_get_row_keys(table))
                # An existing defense keeps its position, and a new one is appended.
                defense_order = [*existing.defense[is_selected], *defense_order]
                table = pd.concat([existing[~is_replaced], table], ignore_index=True)
            table = _sort_rows(table, dataset, threat, defense_order)
            write_atomically(self.file, formats.format_csv(table))
            write_atomically(
                self.path(dataset, threat, "settings.json"),
                json.dumps(metadata, indent=1, default=vars) + "\n",
            )

    def write_extra_table(
        self, dataset: str, threat: Threat, name: str, table: pd.DataFrame
    ) -> None:
        """Write a table of an extension to `<dataset>_<norm>_<name>.csv`.

        Args:
            dataset: The name of the dataset.
            threat: The threat model.
            name: The name under which the table is registered in `EXTRA_TABLES`.
            table: The table. The file also gets the columns `dataset`, `norm` and `eps`.
        """
        table = table.round(6).assign(dataset=dataset, norm=threat.norm, eps=threat.eps)
        write_atomically(self.path(dataset, threat, f"{name}.csv"), formats.format_csv(table))

    def extras(self, dataset: str, threat: Threat) -> dict[str, pd.DataFrame]:
        """Read the tables that the extensions have written.

        Args:
            dataset: The name of the dataset.
            threat: The threat model.

        Returns:
            Each registered table whose file exists, by name.
        """
        paths = {name: self.path(dataset, threat, f"{name}.csv") for name in EXTRA_TABLES}
        return {name: _read_csv(path) for name, path in paths.items() if path.exists()}

    def path(self, dataset: str, threat: Threat, name: str) -> Path:
        """Return the path of the file `<dataset>_<norm>_<name>` in this directory.

        Args:
            dataset: The name of the dataset.
            threat: The threat model.
            name: The end of the file name, such as "top_ten" or "settings.json".
        """
        return self.folder / f"{get_file_stem(dataset, threat)}_{name}"

    def write_comparison(self) -> pd.DataFrame:
        """Write the comparison of all rows to `comparison.csv`, `.md` and `.tex`.

        Returns:
            The table that `comparison` computes from all rows of `results.csv`.
        """
        formatters = {
            "csv": formats.format_csv,
            "md": formats.markdown,
            "tex": formats.format_latex,
        }
        with FileLock(self.folder / _LOCK_FILE_NAME):
            table = comparison(self.table())
            for suffix, formatter in formatters.items():
                write_atomically(self.folder / f"comparison.{suffix}", formatter(table))
        return table


def _read_csv(path: Path) -> pd.DataFrame:
    converters = dict.fromkeys(("dataset", "denoiser", "defense"), formats.unescape_csv_cell)
    try:
        return pd.read_csv(path, converters={"eps": float, **converters})
    except ValueError as error:
        raise ValueError(f"{path} is truncated or corrupt: {error}") from None


def _get_row_keys(table: pd.DataFrame) -> pd.MultiIndex:
    return pd.MultiIndex.from_frame(table[["fold", "defense"]])


def _sort_rows(
    table: pd.DataFrame, dataset: str, threat: Threat, defense_order: list[str]
) -> pd.DataFrame:
    """Sort by dataset, norm and fold, and the rows of `dataset` and `threat` by `defense_order`."""
    index_by_defense = {name: index for index, name in enumerate(dict.fromkeys(defense_order))}
    is_selected = matches_dataset_and_threat(table, dataset, threat)
    ascending = {"dataset": True, "norm": False, "fold": True, "defense_index": True}
    return (
        table.assign(defense_index=table.defense.map(index_by_defense).where(is_selected))
        .sort_values(list(ascending), ascending=list(ascending.values()), kind="stable")
        .drop(columns="defense_index")
    )
