"""The result of a search."""

from dataclasses import dataclass, field
from typing import Any

import pandas as pd
from torch import nn

from advt_lib.denoisers import TensorDenoiser, describe_denoiser
from advt_lib.search.objective import CorrectCounts, Objective
from advt_lib.threat import Threat


@dataclass
class Trial:
    """One denoiser in a search.

    Args:
        denoiser: The denoiser.
        image_count: It was scored on this many of the first validation images.
        counts: The correctly classified images among those.
        score: The objective's value on those.
    """

    denoiser: nn.Module
    image_count: int = 0
    counts: CorrectCounts = field(default_factory=CorrectCounts)
    score: float = 0.0

    @property
    def metrics(self) -> dict[str, float]:
        """The image count n, the clean and the adversarial accuracy, and the score."""
        return self.counts.to_accuracies(self.image_count) | {"score": self.score}


@dataclass(frozen=True, repr=False)
class Search:
    """The result of `advt.tune`.

    Args:
        threat: The threat model.
        objective: The score that was maximized.
        trials: All trials, by descending image count and then by descending score.
        result_grid: Ray Tune's `ResultGrid` of the trials that Tune ran, or None if it ran none.
    """

    threat: Threat
    objective: Objective
    trials: list[Trial]
    result_grid: Any = None

    @property
    def best(self) -> nn.Module:
        """The denoiser with the highest score on all validation images."""
        if (trial := self.trials[0]).score < 0:
            raise ValueError(
                f"No configuration reaches clean_floor={self.objective.clean_floor:g}; the highest "
                f"clean accuracy is {trial.metrics['clean']:.3f}. Lower clean_floor."
            )
        return trial.denoiser

    def top(self, k: int = 10) -> list[nn.Module]:
        """Return the `k` best of the denoisers that were scored on all validation images."""
        image_count = self.trials[0].image_count
        return [trial.denoiser for trial in self.trials[:k] if trial.image_count == image_count]

    @property
    def table(self) -> pd.DataFrame:
        """Every trial, best first. `n` is the number of images that it was scored on."""
        return pd.DataFrame(
            {
                "setting_rank": rank,
                **(trial.denoiser.settings if isinstance(trial.denoiser, TensorDenoiser) else {}),
                "attacker": self.objective.attacker,
                **trial.metrics,
                "setting": describe_denoiser(trial.denoiser),
            }
            for rank, trial in enumerate(self.trials, 1)
        )

    def importance(self) -> pd.Series:
        """Estimate how much each hyperparameter affects the score.

        Returns:
            Each one's fraction of the permutation importance (Breiman, 2001) in an ensemble of
            extremely randomized trees that predicts the score.
        """
        from sklearn.ensemble import ExtraTreesRegressor
        from sklearn.inspection import permutation_importance

        table = self.table
        if "ranks" not in table:
            raise ValueError("importance requires a search over tensor denoisers with fixed ranks.")
        rank_features = {
            "first rank": table.ranks.str[0],
            "second rank": table.ranks.str[1],
            "later ranks": table.ranks.map(lambda ranks: sum(ranks[2:])),
        }
        features = table[["method", "layout", "patch", "stride", "merge"]]
        features = features.assign(**rank_features).fillna(0)
        codes = features.apply(lambda column: pd.factorize(column, sort=True)[0]).to_numpy()
        forest = ExtraTreesRegressor(30, min_samples_leaf=2, random_state=0).fit(codes, table.score)
        result = permutation_importance(forest, codes, table.score, random_state=0)
        values = result.importances_mean.clip(0)
        return pd.Series(values / (values.sum() or 1), features.columns, name="importance")

    def __repr__(self) -> str:
        best = self.trials[0]
        return (
            f"Search of {len(self.trials)} configurations, {self.threat}. "
            f"Best on {best.image_count} validation images: "
            f"{best.denoiser!r}, clean {best.metrics['clean']:.1%}, "
            f"{self.objective.attacker} {best.metrics['adversarial']:.1%}"
        )
