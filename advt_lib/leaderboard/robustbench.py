"""A snapshot of the RobustBench leaderboard (Croce et al., 2021), read from `robustbench.csv`."""

from importlib import resources

import pandas as pd

from advt_lib.threat import Threat

SNAPSHOT_DATE = "2025-03-31"
TEST_IMAGE_COUNT = 10_000  # The size of the test sets of CIFAR-10 and CIFAR-100.


def entries(dataset: str, threat: Threat) -> pd.DataFrame:
    """Return the leaderboard of one dataset and threat.

    Args:
        dataset: The name of the dataset, such as "cifar10".
        threat: The threat model. Both its norm and its eps must match.

    Returns:
        A row for each `model`, with its `architecture` and its `clean` and `robust` accuracy in
        [0, 1], sorted by descending `robust` and indexed from 0. It is empty if nothing matches.
    """
    with (resources.files("advt_lib.leaderboard") / "robustbench.csv").open("rb") as file:
        table = pd.read_csv(file, comment="#", dtype={"eps": str})
    matches_threat = [Threat(norm, eps) == threat for norm, eps in zip(table.norm, table.eps)]
    table = table[matches_threat]
    table = table[table.dataset == dataset].sort_values("robust", ascending=False)
    return table.assign(clean=table.clean / 100, robust=table.robust / 100).reset_index(drop=True)


def get_leaders(dataset: str, threat: Threat) -> dict[str, pd.Series]:
    """Return the most robust entry and the most robust ResNet-18.

    Args:
        dataset: The name of the dataset.
        threat: The threat model.

    Returns:
        Rows of `entries` under the keys "leader" and "best ResNet-18". A key is absent if the
        leaderboard has no such entry.
    """
    table = entries(dataset, threat)
    groups = {
        "leader": table,
        "best ResNet-18": table[table.architecture.str.endswith("ResNet-18")],
    }
    return {title: group.iloc[0] for title, group in groups.items() if len(group)}
