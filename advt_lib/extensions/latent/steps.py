"""The settings, pipeline steps and tables of the latent attacks."""

from dataclasses import dataclass

import pandas as pd
from torch import nn

from advt_lib.core.validation import parse_integer
from advt_lib.evaluation.defended import DefendedModel
from advt_lib.execution import Plan, gather_by_name, map_result
from advt_lib.extensions.latent.features import Latent
from advt_lib.extensions.latent.plans import plan_latent, plan_transfer_matrix
from advt_lib.pipeline import Cost, Extension, ExtensionTables, Input, Setup, Step, Workload
from advt_lib.pipeline.setting_parsers import declare_setting
from advt_lib.search import Search
from advt_lib.training import Recipe, TrainedClassifier
from advt_lib.training.plans import plan_training

_NOTEBOOK = "extensions/latent_attacks"
_ARCHITECTURES = ("vgg", "residual", "separable", "dense", "small")
_SOURCE_COUNT = 3  # this many classifiers are attacked, and one more is held out


@dataclass(frozen=True)
class LatentSettings:
    """The settings of the latent attacks. The defaults are the `laptop` profile's."""

    latent_width: int = declare_setting(
        16, parse_integer, "width of the latent attacks' four classifiers"
    )
    latent_epochs: int = declare_setting(
        3, parse_integer, "training epochs of the latent attacks' classifiers"
    )
    latent_rank: int = declare_setting(16, parse_integer, "number of latent attack features")
    n_latent: int = declare_setting(
        1000, parse_integer, "maximum images to learn and to test the latent attacks on"
    )


def _get_zoo_recipes(setup: Setup) -> list[Recipe]:
    settings, base = setup.get_settings(LatentSettings), setup.get_recipes(0)[0]
    names = [name for name in _ARCHITECTURES if name != base.classifier][: _SOURCE_COUNT + 1]
    sizes = (settings.latent_width, 2, settings.latent_epochs, min(128, base.batch_size))
    return [
        Recipe(name, *sizes, shift=base.shift, flip=base.flip, seed=base.seed) for name in names
    ]


def _train_zoo(setup: Setup, fold: int) -> Plan[dict[str, nn.Module]]:
    (train, val), class_count = setup.get_extension_split(), len(setup.data.classes)
    plans = {
        recipe.classifier: plan_training(
            train, val.at_most(1000), class_count, [recipe], setup.device
        )
        for recipe in _get_zoo_recipes(setup)
    }
    return map_result(gather_by_name(plans), lambda zoo: {k: v.classifier for k, v in zoo.items()})


def _learn_features(setup: Setup, fold: int, zoo: dict[str, nn.Module]) -> Plan[Latent]:
    settings, sources = setup.get_settings(LatentSettings), dict(list(zoo.items())[:_SOURCE_COUNT])
    x, y = setup.get_extension_split()[1].at_most(settings.n_latent).tensors()
    return plan_latent(sources, x, y, setup.threat, settings.latent_rank, setup.settings.seed)


def _measure_transfer(
    setup: Setup,
    fold: int,
    zoo: dict[str, nn.Module],
    latent: Latent,
    trained: TrainedClassifier,
    search: Search,
) -> Plan[pd.DataFrame]:
    name = setup.settings.classifier if setup.settings.model is None else "given"
    targets = dict(list(zoo.items())[_SOURCE_COUNT:]) | {
        name: trained.classifier,
        f"{name}, tensor denoiser": DefendedModel(trained.classifier, search.best),
    }
    (x, y), count = setup.get_images("test"), setup.get_settings(LatentSettings).n_latent
    return plan_transfer_matrix(
        latent, targets, x[:count], y[:count], setup.threat, setup.settings.seed
    )


def _measure_zoo_seconds(workload: Workload) -> float:
    recipe, channels = _get_zoo_recipes(workload.setup)[0], workload.setup.data.image_shape[0]
    return workload.measure_seconds(recipe.build_classifier(channels, 10))


def _estimate_zoo(workload: Workload, fold: int) -> Cost:
    image_count = workload.setup.get_settings(LatentSettings).latent_epochs * workload.train_count
    return Cost((_SOURCE_COUNT + 1) * 3 * image_count * _measure_zoo_seconds(workload))


def _estimate_attacks(workload: Workload, zoo_passes: int, other_seconds: float = 0.0) -> Cost:
    count = min(workload.setup.get_settings(LatentSettings).n_latent, workload.test_count)
    seconds = _SOURCE_COUNT * zoo_passes * _measure_zoo_seconds(workload) + other_seconds
    return Cost(count * seconds, 12 * count * workload.image_bytes)


def _estimate_features(workload: Workload, fold: int) -> Cost:
    return _estimate_attacks(
        workload, 100 + 8 * workload.setup.get_settings(LatentSettings).latent_rank
    )


def _estimate_transfer(workload: Workload, fold: int) -> Cost:
    return _estimate_attacks(workload, 120, 36 * workload.mixed_seconds)


def _create_tables(setup: Setup, matrix: pd.DataFrame, latent: Latent) -> ExtensionTables:
    return ExtensionTables(None, {"transfer": matrix, "loadings": latent.loadings})


EXTENSION = Extension(
    name="latent",
    steps=(
        Step(
            "zoo",
            "classifiers of other architectures",
            _NOTEBOOK,
            _train_zoo,
            _estimate_zoo,
            depends_on_threat=False,
        ),
        Step(
            "latent",
            "number of latent attack features",
            _NOTEBOOK,
            _learn_features,
            _estimate_features,
            {"zoo": Input("zoo")},
        ),
        Step(
            "transfer",
            "transfer matrix",
            _NOTEBOOK,
            _measure_transfer,
            _estimate_transfer,
            {
                "zoo": Input("zoo"),
                "latent": Input("latent"),
                "trained": Input("train"),
                "search": Input("tune"),
            },
        ),
    ),
    settings_type=LatentSettings,
    profile_settings={
        "demo": {"latent_epochs": 1, "n_latent": 250},
        "demo/digits": {"latent_width": 8, "latent_epochs": 2, "n_latent": 100},
        "*/large": {"n_latent": 100},
    },
    create_tables=_create_tables,
    table_inputs={"matrix": Input("transfer"), "latent": Input("latent")},
    plots={
        "loadings": "advt_lib.extensions.latent.plots:plot_loadings",
        "transfer": "advt_lib.extensions.latent.plots:plot_transfer",
    },
)
