"""The settings of the pipeline. Each extension declares its own in the same way."""

from collections.abc import Mapping
from dataclasses import Field, dataclass, fields
from typing import Any

from torch import nn

from advt_lib.attacks import ATTACKS
from advt_lib.core.validation import parse_choice, parse_integer
from advt_lib.evaluation import MODES
from advt_lib.evaluation.attackers import ATTACKERS, TRANSFER_ATTACKERS
from advt_lib.models import NETWORKS
from advt_lib.pipeline.declarations import EXTENSIONS
from advt_lib.pipeline.setting_parsers import (
    allow_none,
    create_choice_parser,
    declare_setting,
    parse_boolean,
    parse_defenses,
    parse_factory,
    parse_file,
    parse_fraction,
    parse_model,
    parse_network,
    parse_non_negative_integer,
    parse_numbers,
    parse_ray_address,
    parse_space,
)
from advt_lib.search import SAMPLERS, SPACES, Space
from advt_lib.training import OPTIMIZERS

_parse_count_or_all = allow_none(parse_integer, "all")
_parse_count_or_auto = allow_none(parse_integer, "auto")


@dataclass(frozen=True)
class Settings:
    """The parsed settings of the paper's pipeline. The defaults are the `laptop` profile's."""

    seed: int = declare_setting(
        0, parse_non_negative_integer, "seed of training, attacks and search"
    )
    folds: int = declare_setting(8, parse_integer, "folds to run; the first of k_fold")
    k_fold: int = declare_setting(8, parse_integer, "number of cross-validation folds")
    stratified: bool = declare_setting(True, parse_boolean, "whether folds are stratified by class")

    image_size: int | None = declare_setting(
        None, _parse_count_or_auto, "side to resize images to, or auto"
    )
    test_share: float | None = declare_setting(
        None,
        allow_none(parse_fraction, "auto"),
        "fraction held out if the data has no test split, or auto",
    )

    model: str | nn.Module | None = declare_setting(
        None,
        allow_none(parse_model),
        "a pretrained classifier: timm/name, torchvision/name or module:factory",
    )
    weights: str | None = declare_setting(
        None, allow_none(parse_file), "a weights file for that model"
    )
    classifier: str = declare_setting(
        "small", parse_network, f"to train: {', '.join(NETWORKS)}, timm/name or torchvision/name"
    )
    width: int = declare_setting(
        40, parse_integer, "channels in the first layer of small, vgg and the like"
    )
    depth: int = declare_setting(2, parse_integer, "convolutions in each of its three stages")
    n_train: int | None = declare_setting(
        None, _parse_count_or_all, "training images of each fold, or all"
    )
    epochs: int = declare_setting(8, parse_integer, "passes over the training images")
    batch_size: int = declare_setting(256, parse_integer, "images in a training step")
    optimizer: str = declare_setting(
        "muon", create_choice_parser(OPTIMIZERS), "sgd (the authors' recipe) or muon"
    )
    learning_rates: tuple[float, ...] = declare_setting(
        (0.1,), parse_numbers, "candidates, such as 0.05,0.1"
    )
    weight_decays: tuple[float, ...] = declare_setting(
        (0.02,), parse_numbers, "candidates, such as 0.01,0.03"
    )
    pilot_epochs: int = declare_setting(
        2, parse_integer, "epochs of the pilot run of each pair of candidates"
    )
    pilot_images: int | None = declare_setting(
        10_000, _parse_count_or_all, "maximum images in a pilot run, or all"
    )
    shift: int = declare_setting(
        2, parse_non_negative_integer, "maximum translation of a random crop, in pixels"
    )
    flip: bool | None = declare_setting(
        None,
        allow_none(parse_boolean, "auto"),
        "whether training flips images; auto is off for digits and your own data",
    )

    attack: str = declare_setting(
        "autoattack", create_choice_parser(ATTACKS), "the attack of the paper's protocol"
    )
    attack_batch: int = declare_setting(250, parse_integer, "images attacked at once")
    n_val: int | None = declare_setting(
        500, _parse_count_or_all, "validation images attacked and searched on, or all"
    )
    n_test: int | None = declare_setting(1000, _parse_count_or_all, "test images, or all")

    space: Space | str = declare_setting(
        "default", parse_space, f"search space: {', '.join(SPACES)}"
    )
    authors_space: bool = declare_setting(
        True, parse_boolean, "whether to tune in the authors' space as well"
    )
    sampler: str = declare_setting(
        "tpe", create_choice_parser(SAMPLERS), "tpe (with successive halving) or random"
    )
    trials: int = declare_setting(200, parse_integer, "configurations tried for each fold")
    weight: float = declare_setting(
        0.5, parse_fraction, "weight of the adversarial accuracy in the search"
    )
    clean_floor: float = declare_setting(
        0.0, parse_fraction, "minimum clean accuracy that the search accepts"
    )
    search_attacker: str = declare_setting(
        "unaware", create_choice_parser(ATTACKERS), f"the search's attacker: {', '.join(ATTACKERS)}"
    )

    mode: str = declare_setting(
        "quick", create_choice_parser(MODES), "the white-box attacker: full or quick"
    )
    n_white_box: int | None = declare_setting(
        None, _parse_count_or_all, "test images that the white-box attacker gets, or all"
    )
    n_full: int = declare_setting(
        500, parse_non_negative_integer, "test images of the first fold in full mode too"
    )
    baseline_folds: int = declare_setting(
        1, parse_non_negative_integer, "folds that also tune and evaluate the baselines"
    )
    n_curve: int = declare_setting(
        100, parse_non_negative_integer, "test images for accuracy against eps; 0 for none"
    )
    denoiser: str | None = declare_setting(
        None, allow_none(parse_factory), "module:factory of your own defense"
    )

    defenses: tuple[str, ...] = declare_setting(
        (),
        parse_defenses,
        "to add: fine-tuning, adversarial, certificates, or all",
        affects_results=False,
    )
    device: str = declare_setting(
        "auto",
        create_choice_parser(("auto", "cpu", "cuda", "mps")),
        "auto, cpu, cuda or mps",
        affects_results=False,
    )
    ray: str = declare_setting(
        "local", parse_ray_address, "local, off, or a cluster's host:port", affects_results=False
    )
    threads: int | None = declare_setting(
        None, _parse_count_or_auto, "cores for each job on Ray, or auto", affects_results=False
    )

    def __post_init__(self) -> None:
        if self.weights and self.model is None:
            raise ValueError(f"weights={self.weights!r} requires model.")
        has_transfer_classifier = self.model is None and self.folds > 1
        if self.search_attacker in TRANSFER_ATTACKERS and not has_transfer_classifier:
            raise ValueError(
                f"search_attacker={self.search_attacker!r} attacks another fold's classifier, "
                "so it requires folds of at least 2, and no model."
            )
        if not max(2, self.folds) <= self.k_fold:
            raise ValueError(
                f"k_fold must be at least 2 and at least folds={self.folds}, not {self.k_fold}."
            )


def get_setting_fields() -> dict[str, Field]:
    """Return the dataclass field of every setting by name, the extensions' included."""
    settings_types = [Settings, *(extension.settings_type for extension in EXTENSIONS.values())]
    return {field.name: field for cls in settings_types for field in fields(cls)}


def parse_settings(values: Mapping[str, Any]) -> dict[str, Any]:
    """Validate the settings in `values`, and return them under their canonical names."""
    setting_fields, parsed = get_setting_fields(), {}
    choices = [*setting_fields, "profile", "dataset", "norm", "eps"]
    for spelling, value in values.items():
        if (name := parse_choice("parameter", spelling, choices)) not in setting_fields:
            raise ValueError(f"{name} is a separate parameter, not a key of settings.")
        parsed[name] = setting_fields[name].metadata["parser"](name, value)
    return parsed
