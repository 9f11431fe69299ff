"""What an experiment runs on: its dataset, threat and settings. A setup computes no result."""

import hashlib
import itertools
import os
from collections.abc import Mapping
from dataclasses import fields
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from advt_lib import leaderboard
from advt_lib.attacks.validation import check_attack_inputs
from advt_lib.core import paths
from advt_lib.core.images import is_large
from advt_lib.core.validation import parse_choice
from advt_lib.data import DATASETS, Dataset, Split, load_dataset, locate_dataset
from advt_lib.execution.fingerprint import compute_digest
from advt_lib.models import SCALABLE_NETWORKS
from advt_lib.pipeline.declarations import EXTENSIONS
from advt_lib.pipeline.factories import call_factory, load_pretrained_model
from advt_lib.pipeline.profiles import DEFAULT_EPS, PROFILES, resolve_settings
from advt_lib.pipeline.settings import Settings, parse_settings
from advt_lib.results import get_file_stem
from advt_lib.search import get_space
from advt_lib.threat import Threat, parse_norm
from advt_lib.training import Recipe


class Setup:
    """The validated arguments of an `Experiment`, which describes them. Every step receives it.

    Attributes:
        profile, threat, settings: The parsed arguments.
        source: The dataset's name or path, or the `Dataset` that was given.
        dataset: The dataset's name.
        image_kind: "digits", "small" or "large". It selects the default eps and sizes.
        folds: The indices of the folds to run.
        device: The type of device on which jobs run.
        user_denoisers: The candidates that the setting `denoiser` names, under that name.
    """

    def __init__(
        self,
        profile: str,
        dataset: str | os.PathLike[str] | Dataset,
        norm: str,
        eps: float | str | None,
        overrides: Mapping[str, Any],
    ) -> None:
        self.profile = parse_choice("profile", profile, PROFILES)
        self._overrides = parse_settings(overrides)
        self.source = dataset if isinstance(dataset, Dataset) else locate_dataset(dataset)
        self.dataset = self.source if isinstance(self.source, str) else self._unchecked_data.name
        if self.dataset in DATASETS:
            self.image_kind = DATASETS[self.dataset].kind
        else:
            self.image_kind = "large" if is_large(self._unchecked_data.image_shape) else "small"
        self.threat = self.get_default_threat(norm) if eps is None else Threat(norm, eps)
        self._settings_by_type = resolve_settings(self.profile, self.image_kind, self._overrides)
        self.settings = settings = self.get_settings(Settings)
        self.folds = range(settings.folds)
        default_device = "cuda" if torch.cuda.is_available() else "cpu"
        self.device = default_device if settings.device == "auto" else settings.device
        if settings.ray in ("local", "off") and not getattr(torch, self.device).is_available():
            raise ValueError(
                f"device={self.device!r}, but torch finds no such GPU on this machine."
            )
        factory = settings.denoiser
        self.user_denoisers = {factory: call_factory(factory)} if factory else {}
        self._images: dict[int | None, tuple[Tensor, Tensor]] = {}

    def get_settings[T](self, settings_type: type[T]) -> T:
        """Return the settings of `settings_type`: `Settings`, or an extension's type."""
        return self._settings_by_type[settings_type]

    def get_default_threat(self, norm: str) -> Threat:
        """Return the threat in `norm` with the default eps for this kind of images."""
        return Threat(norm, DEFAULT_EPS[self.image_kind][parse_norm(norm)])

    @cached_property
    def _unchecked_data(self) -> Dataset:
        if isinstance(self.source, Dataset):
            return self.source
        size, test_share = (self._overrides.get(name) for name in ("image_size", "test_share"))
        return load_dataset(self.source, size=size, test_share=test_share)

    @cached_property
    def data(self) -> Dataset:
        """The dataset. The first access raises an error if the settings do not fit it."""
        data, settings = self._unchecked_data, self.settings
        for fold in self.folds:
            train, val = self._split_fold(data, fold)
            for name, split in {"n_train": train, "n_val": val, "n_test": data.test}.items():
                if (self._overrides.get(name) or 0) > len(split):  # a profile's sizes are capped
                    raise ValueError(
                        f"{name}={self._overrides[name]}, "
                        f"but {self.dataset} has only {len(split)} such images."
                    )
        get_space(settings.space, data.image_shape)
        if settings.authors_space:
            get_space("authors", data.image_shape)
        for name in settings.defenses:
            EXTENSIONS[name].check_setup(self)
        if self.pretrained_model is not None:
            x, y = data.test.tensors(1)
            class_count = check_attack_inputs(self.pretrained_model, x, 0 * y, self.threat)
            if class_count != len(data.classes):
                raise ValueError(
                    f"The model has {class_count} classes, "
                    f"but {self.dataset} has {len(data.classes)}."
                )
        return data

    @cached_property
    def pretrained_model(self) -> nn.Module | None:
        """The classifier of the setting `model`, which replaces training, or None."""
        model, weights = self.settings.model, self.settings.weights
        return None if model is None else load_pretrained_model(model, weights)

    def _split_fold(self, data: Dataset, fold: int) -> tuple[Split, Split]:
        settings = self.settings
        if settings.model is None:
            return data.fold(fold, settings.k_fold, settings.stratified)
        # Nothing is trained, so the folds partition all training images for validation.
        if settings.folds == 1:
            return data.train.first(0), data.train
        return data.train.first(0), data.fold(fold, settings.folds, settings.stratified)[1]

    def get_split(self, fold: int) -> tuple[Split, Split]:
        """Return the training and the validation images of `fold`."""
        train, val = self._split_fold(self.data, fold)
        return train.at_most(self.settings.n_train), val

    def get_extension_split(self) -> tuple[Split, Split]:
        """Return the first fold's training and validation images, even with a pretrained model."""
        train, val = self.data.fold(0, self.settings.k_fold, self.settings.stratified)
        return train.at_most(self.settings.n_train), val

    def get_images(self, part: str, fold: int = 0) -> tuple[Tensor, Tensor]:
        """Return the images, N × C × H × W, and the labels that are attacked.

        Args:
            part: "val" or "test".
            fold: The fold whose validation images are meant. All folds share the test images.
        """
        key = fold if parse_choice("part", part, ("val", "test")) == "val" else None
        if key not in self._images:
            if key is None:
                split = self.data.test.at_most(self.settings.n_test)
            else:
                split = self.get_split(fold)[1].at_most(self.settings.n_val)
            self._images[key] = split.tensors()
        return self._images[key]

    def get_seed(self, fold: int) -> int:
        """Return the seed of the training and the search of `fold`."""
        return self.settings.seed * 1000 + fold

    def get_recipes(self, fold: int) -> list[Recipe]:
        """List the recipes of `fold`: one for each pair of learning rate and weight decay."""
        settings, flip = self.settings, self.settings.flip
        if flip is None:
            flip = self.dataset in DATASETS and DATASETS[self.dataset].flip
        is_scalable = settings.classifier in SCALABLE_NETWORKS
        return [
            Recipe(
                settings.classifier,
                settings.width if is_scalable else 0,
                settings.depth if is_scalable else 0,
                settings.epochs,
                settings.batch_size,
                settings.optimizer,
                learning_rate,
                weight_decay,
                settings.shift,
                flip,
                self.get_seed(fold),
            )
            for learning_rate, weight_decay in itertools.product(
                settings.learning_rates, settings.weight_decays
            )
        ]

    def get_surrogate_fold(self, fold: int) -> int | None:
        """Return the fold whose classifier the transfer attacker of `fold` attacks, if any.

        Folds form pairs, so adding folds changes at most one existing pairing.
        """
        if self.settings.model is not None:
            return None
        return next((other for other in (fold ^ 1, fold - 1) if other in self.folds), None)

    def get_result_settings(self) -> dict[str, Any]:
        """Return all settings that affect results, by name. A module is named by its digest."""
        return _flatten_settings(self._settings_by_type)

    def get_changed_settings(self) -> dict[str, Any]:
        """Return those of `get_result_settings` that differ from the profile's."""
        defaults = _flatten_settings(resolve_settings(self.profile, self.image_kind, {}))
        return {k: v for k, v in self.get_result_settings().items() if v != defaults[k]}

    @property
    def run_name(self) -> str:
        """The name of the output directories: the profile's, with a digest of any difference."""
        changes = self.get_changed_settings()
        if not isinstance(self.source, str):
            changes["data"] = self._unchecked_data.train.digest, self._unchecked_data.test.digest
        if self.threat != self.get_default_threat(self.threat.norm):
            changes["eps"] = self.threat.eps
        if self.profile != "demo" and (self.dataset, self.threat) not in leaderboard.PAPER:
            changes["row"] = "not the paper's"
        digest = hashlib.sha256(repr(changes).encode()).hexdigest()[:8]
        return f"{self.profile}-{digest}" if changes else self.profile

    @property
    def output_directory(self) -> Path:
        """The directory of the executed notebooks and their working figures."""
        return paths.get_runs_directory() / self.run_name / get_file_stem(self.dataset, self.threat)

    @property
    def results_directory(self) -> Path:
        """The directory of `results.csv` and the result figures."""
        return paths.get_figures_directory() / self.run_name


def _flatten_settings(settings_by_type: Mapping[type, Any]) -> dict[str, Any]:
    values = {
        field.name: getattr(settings, field.name)
        for settings in settings_by_type.values()
        for field in fields(settings)
        if field.compare
    }
    if isinstance(model := values["model"], nn.Module):
        values["model"] = f"{type(model).__name__} {compute_digest(model)[:8]}"
    return values
