"""The pipeline's interface for notebooks and scripts."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd
from torch import Tensor, nn

from advt_lib.core.validation import parse_choice
from advt_lib.data import Dataset, Split
from advt_lib.evaluation import Report
from advt_lib.pipeline import publishing
from advt_lib.pipeline.declarations import get_defense_names
from advt_lib.pipeline.resolver import StepResolver
from advt_lib.pipeline.setup import Setup
from advt_lib.results import Results
from advt_lib.search import Search
from advt_lib.training import TrainedClassifier


class Experiment:
    """The pipeline for one dataset and threat. Creating it computes nothing.

    Each method computes what the store lacks for its result, earlier steps included.

    Args:
        profile: "demo", "laptop" or "paper".
        dataset: A dataset's name or path, or the result of `load_dataset`.
        norm: "Linf" or "L2".
        eps: A number or a fraction such as "8/255". The default depends on the dataset.
        **settings: Values that override the profile's. `docs/pipeline.md` lists them.

    Attributes:
        setup: The validated arguments, which each step receives.
        dataset, threat, settings: Those of the setup.
        store: The directory in which jobs are cached.
    """

    def __init__(
        self,
        profile: str = "demo",
        dataset: str | os.PathLike[str] | Dataset = "mnist-5k",
        norm: str = "Linf",
        eps: float | str | None = None,
        **settings: Any,
    ) -> None:
        self.setup = setup = Setup(profile, dataset, norm, eps, settings)
        self.dataset, self.threat, self.settings = setup.dataset, setup.threat, setup.settings
        self._resolver = StepResolver(setup)
        self.store = self._resolver.store

    def __repr__(self) -> str:
        changes = "".join(f", {k}={v!r}" for k, v in self.setup.get_changed_settings().items())
        return f"Experiment({self.setup.profile}, {self.dataset}, {self.threat}{changes})"

    @property
    def data(self) -> Dataset:
        """The dataset."""
        return self.setup.data

    def split(self, fold: int) -> tuple[Split, Split]:
        """Return the training and the validation images of `fold`."""
        return self.setup.get_split(fold)

    def images(self, part: str, fold: int = 0) -> tuple[Tensor, Tensor]:
        """Return the images, N × C × H × W, and labels of `part`, "val" or "test", of `fold`."""
        return self.setup.get_images(part, fold)

    def output(self, name: str) -> Path:
        """Return the path of the working file `name`, such as a figure or an executed notebook."""
        return self.setup.output_directory / name

    def get(self, step: str, folds: Iterable[int] | None = None) -> dict[int, Any]:
        """Compute a step.

        Args:
            step: A key of `advt_lib.pipeline.STEPS`.
            folds: The folds to compute; all by default.

        Returns:
            The step's value by fold. Some steps, and all extensions, exist for fold 0 alone.
        """
        return self._resolver.resolve_step(step, folds)

    def status(self, extensions: bool = False) -> pd.DataFrame:
        """List the state of each step, without computing any.

        Args:
            extensions: If True, include every extension, not only those of the setting `defenses`.

        Returns:
            A row for each step, with its state ("done", "started", "to do" or "waiting" for its
            inputs), the number of stored jobs, and the unfinished folds.
        """
        return self._resolver.get_status(extensions)

    def trained(self) -> dict[int, TrainedClassifier]:
        """Return each fold's classifier with its training history."""
        return self.get("train")

    def classifier(self, fold: int = 0) -> nn.Module:
        """Return the classifier of `fold`, on the CPU. If it is missing, all folds are trained."""
        # Trained alone it would get more threads, and so round differently than in a whole run.
        folds = {fold} if self._resolver.is_resolved("train", fold) else {fold, *self.setup.folds}
        return self.get("train", folds)[fold].classifier

    def attacked(self) -> dict[int, dict[str, Tensor]]:
        """Return each fold's "val" and "test" images, as the unaware attacker attacked them."""
        return self.get("attack")

    def searches(self) -> dict[int, Search]:
        """Return each fold's search for the tensor denoiser."""
        return self.get("tune")

    def authors_searches(self) -> dict[int, Search]:
        """Return each fold's search in the authors' space, if `authors_space` is set."""
        return {fold: search for fold, search in self.get("tune-authors").items() if search}

    def baselines(self) -> dict[int, dict[str, nn.Module]]:
        """Return each fold's tuned baselines and the user's denoiser, by name."""
        return self.get("baselines")

    def reports(self) -> dict[int, Report]:
        """Return each fold's evaluation on the test images."""
        return self.get("evaluate")

    def full_report(self) -> Report | None:
        """Return the first fold's evaluation in full mode on `n_full` images, if there is one."""
        return self.get("full")[0]

    def curve(self) -> pd.DataFrame | None:
        """Return the first fold's accuracy against eps, or None if `n_curve` is 0."""
        return self.get("curve")[0]

    def defenses(self, kind: str) -> dict[str, Any]:
        """Return the models of the defense `kind`, a value of the setting `defenses`, by name."""
        return self.get(parse_choice("defense", kind, get_defense_names()))[0]

    def measured(self, kind: str) -> dict[str, Any]:
        """Return the certificates or the list of reports of each of `defenses(kind)`, by name."""
        return self.get(f"{parse_choice('defense', kind, get_defense_names())}-evaluate")[0]

    def publish(self, folds: Iterable[int] | None = None) -> Results:
        """Write the rows of `folds`, all by default, to `results.csv`, and return its directory."""
        return publishing.publish_folds(self._resolver, folds)

    def publish_extension(self, name: str) -> Results:
        """Write the rows and the tables of the extension `name`, and return their directory."""
        return publishing.publish_extension(self._resolver, name)
