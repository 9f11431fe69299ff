"""The settings, pipeline steps and tables of the certificates."""

from dataclasses import dataclass
from typing import Any

import pandas as pd
from torch import nn

from advt_lib import stats
from advt_lib.core.validation import parse_integer, parse_number
from advt_lib.denoisers import describe_denoiser, get_denoiser_name
from advt_lib.execution import Plan, gather, gather_by_name, map_result
from advt_lib.extensions import retraining
from advt_lib.extensions.certificates.plans import SmoothingSearch, plan_certificates
from advt_lib.extensions.certificates.result import Certificates, Smoothing
from advt_lib.extensions.certificates.selection import CertificationTarget
from advt_lib.extensions.fine_tuning.plans import DEFAULT_RECIPE, plan_retraining
from advt_lib.extensions.fine_tuning.steps import estimate_retraining_seconds
from advt_lib.pipeline import Cost, Extension, ExtensionTables, Input, Setup, Step, Workload
from advt_lib.pipeline.setting_parsers import allow_none, declare_setting
from advt_lib.training import Regime, TrainedClassifier

_NOTEBOOK = "extensions/certificates"
_FROZEN_NAMES = ("smoothing", "smoothing, blur", "smoothing, tensor")
_FINE_TUNED_NAMES = ("smoothing, fine-tuned", "smoothing, tensor, fine-tuned")
_DEFENSE_NAMES = _FROZEN_NAMES + _FINE_TUNED_NAMES


@dataclass(frozen=True)
class CertificateSettings:
    """The settings of the certificates. The defaults are the `laptop` profile's."""

    radius: float | None = declare_setting(
        None,
        allow_none(parse_number, "auto"),
        "L2 radius to certify; auto is half the default L2 eps",
    )
    smoothing_epochs: int = declare_setting(
        6, parse_integer, "epochs on noisy images, before certifying"
    )
    n_certify: int = declare_setting(500, parse_integer, "maximum test images to certify")
    samples: int = declare_setting(1000, parse_integer, "noisy copies of each image to certify")


def _get_target(setup: Setup) -> CertificationTarget:
    settings, default_radius = (
        setup.get_settings(CertificateSettings),
        setup.get_default_threat("L2").eps / 2,
    )
    return CertificationTarget(
        default_radius if settings.radius is None else settings.radius, settings.samples
    )


def _tune_smoothing(
    setup: Setup, fold: int, trained: TrainedClassifier
) -> Plan[dict[str, Smoothing]]:
    train, val = setup.get_extension_split()
    x, y = val.at_most(min(setup.settings.n_val or 1000, 1000)).tensors()
    search = SmoothingSearch(_get_target(setup), x, y, setup.settings.seed)
    epochs = setup.get_settings(CertificateSettings).smoothing_epochs
    recipe = retraining.adapt_recipe(setup, DEFAULT_RECIPE, epochs)

    def retrain(classifier: nn.Module, regime: Regime, is_pilot: bool) -> Plan[TrainedClassifier]:
        return plan_retraining(classifier, train, val, regime, recipe, setup.device, is_pilot)

    def name_defenses(results: list[Any]) -> dict[str, Smoothing]:
        (plain, tuned), blur, (tensor, tuned_tensor) = results
        return dict(zip(_DEFENSE_NAMES, (plain, blur, tensor, tuned, tuned_tensor)))

    plans: list[Plan[Any]] = [
        search.plan_fine_tuned(trained.classifier, None, retrain),
        search.plan_frozen(trained.classifier, "blur"),
        search.plan_fine_tuned(trained.classifier, "tensor", retrain),
    ]
    return map_result(gather(plans), name_defenses)


def _estimate_tuning(workload: Workload, fold: int) -> Cost:
    epochs = workload.setup.get_settings(CertificateSettings).smoothing_epochs
    pass_count = 100 * (workload.search_count + 9 * min(workload.search_count, 200))
    seconds = 4 * estimate_retraining_seconds(workload, 3, epochs, workload.mixed_seconds)
    return Cost(seconds + pass_count * workload.defended_seconds, 7 * workload.weight_bytes)


def _certify(
    setup: Setup, fold: int, defenses: dict[str, Smoothing]
) -> Plan[dict[str, Certificates]]:
    settings, seed = setup.get_settings(CertificateSettings), setup.settings.seed
    x, y = setup.data.test.at_most(settings.n_certify).tensors()
    plans = {
        name: plan_certificates(d.classifier, x, y, d.sigma, d.denoiser, seed, settings.samples)
        for name, d in defenses.items()
    }
    return gather_by_name(plans)


def _estimate_certifying(workload: Workload, fold: int) -> Cost:
    settings = workload.setup.get_settings(CertificateSettings)
    return Cost(
        len(_DEFENSE_NAMES) * settings.n_certify * settings.samples * workload.mixed_seconds
    )


def _create_rows(
    name: str, denoiser: nn.Module | None, certificates: Certificates, radius: float
) -> pd.DataFrame:
    setting = f"sigma={certificates.sigma:g}, samples={certificates.samples}"
    setting += f", alpha={certificates.alpha:g}"
    columns = {"defense": name, "denoiser": "none", "setting": setting, "ms_per_image": None}
    if denoiser is not None:
        columns["denoiser"] = get_denoiser_name(denoiser)
        columns["setting"] = f"{setting}; {describe_denoiser(denoiser)}"
    return pd.DataFrame(
        columns
        | {"attacker": attacker, "attack": "all", "mode": "full", "radius": row_radius}
        | stats.accuracy(certificates.correct(row_radius or 0))._asdict()
        for attacker, row_radius in {"clean": None, "certified": radius}.items()
    ).astype({"ms_per_image": float})


def _create_tables(
    setup: Setup,
    defenses: dict[str, Smoothing],
    certificates: dict[str, Certificates],
    trained: TrainedClassifier,
) -> ExtensionTables:
    epochs, tables = setup.get_settings(CertificateSettings).smoothing_epochs, []
    for name, smoothing in defenses.items():
        rows = _create_rows(name, smoothing.denoiser, certificates[name], _get_target(setup).radius)
        is_fine_tuned = name in _FINE_TUNED_NAMES
        training = (
            f"fine-tuned, {epochs} epochs on pairs of noisy images" if is_fine_tuned else None
        )
        tables.append(retraining.add_retraining_columns(setup, trained, rows, training))
    curves = [result.curve().assign(defense=name) for name, result in certificates.items()]
    return ExtensionTables(pd.concat(tables), {"certified": pd.concat(curves)})


EXTENSION = Extension(
    name="certificates",
    steps=(
        Step(
            "certificates",
            "noise levels and denoisers for smoothing",
            _NOTEBOOK,
            _tune_smoothing,
            _estimate_tuning,
            {"trained": Input("train")},
            depends_on_threat=False,
        ),
        Step(
            "certificates-evaluate",
            "certificates",
            _NOTEBOOK,
            _certify,
            _estimate_certifying,
            {"defenses": Input("certificates")},
            depends_on_threat=False,
        ),
    ),
    settings_type=CertificateSettings,
    profile_settings={
        "demo": {"smoothing_epochs": 1, "n_certify": 100, "samples": 300},
        "demo/digits": {"smoothing_epochs": 2, "n_certify": 50},
        "paper": {"smoothing_epochs": 10, "samples": 10_000},
        "*/large": {"n_certify": 16},
    },
    create_tables=_create_tables,
    table_inputs={
        "defenses": Input("certificates"),
        "certificates": Input("certificates-evaluate"),
        "trained": Input("train"),
    },
    plots={"certified": "advt_lib.extensions.certificates.plots:plot_certified_accuracy"},
    is_defense=True,
    check_setup=lambda setup: _get_target(setup).get_feasible_sigmas(),
)
