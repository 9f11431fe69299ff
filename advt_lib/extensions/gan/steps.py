"""The settings, pipeline steps and tables of the GAN denoiser."""

from dataclasses import dataclass, replace
from typing import Any

import pandas as pd
from torch import nn

from advt_lib.core.images import is_large
from advt_lib.core.validation import parse_integer
from advt_lib.evaluation import Report
from advt_lib.evaluation.plans import plan_report
from advt_lib.execution import Plan, map_result
from advt_lib.extensions.gan.plans import plan_gan_training, plan_unseen_attacks
from advt_lib.extensions.gan.recipe import GanRecipe, TrainedGan
from advt_lib.pipeline import Cost, Extension, ExtensionTables, Input, Setup, Step, Workload
from advt_lib.pipeline.rows import add_run_columns, create_report_rows
from advt_lib.pipeline.setting_parsers import declare_setting
from advt_lib.pipeline.steps import CLASSIFIER_INPUTS, create_evaluation_config
from advt_lib.search import Search
from advt_lib.training import TrainedClassifier

_NOTEBOOK = "extensions/gan_denoiser"
_DENOISER_INPUTS = {"gans": Input("gan"), "search": Input("tune"), "baselines": Input("baselines")}


@dataclass(frozen=True)
class GanSettings:
    """The settings of the GAN denoiser. The defaults are the `laptop` profile's."""

    gan_steps: int = declare_setting(2000, parse_integer, "training steps of the GAN denoiser")
    n_gan: int = declare_setting(
        12_000, parse_integer, "maximum training images of the GAN denoiser; half are attacked"
    )


def _get_recipes(setup: Setup) -> dict[str, GanRecipe]:
    batch_size = 4 if is_large(setup.data.image_shape) else 32
    steps = setup.get_settings(GanSettings).gan_steps
    recipe = GanRecipe(steps, batch_size=batch_size, seed=setup.settings.seed)
    return {"gan": recipe, "gan, no discriminator": replace(recipe, adversarial=0)}


def _train_gans(setup: Setup, fold: int, trained: TrainedClassifier) -> Plan[dict[str, TrainedGan]]:
    # At the default eps, the runs of both norms share their GANs.
    threats = [
        setup.threat if norm == setup.threat.norm else setup.get_default_threat(norm)
        for norm in ("Linf", "L2")
    ]
    x = setup.get_extension_split()[0].at_most(setup.get_settings(GanSettings).n_gan).tensors()[0]
    recipes, seed = _get_recipes(setup), setup.settings.seed
    plan = plan_gan_training(
        trained.classifier, x, threats, [*recipes.values()], seed, setup.device
    )
    return map_result(plan, lambda gans: dict(zip(recipes, gans)))


def _estimate_training(workload: Workload, fold: int) -> Cost:
    image_count = workload.setup.get_settings(GanSettings).n_gan
    recipes = _get_recipes(workload.setup).values()
    pass_count = 5 * image_count + sum(12 * recipe.steps * recipe.batch_size for recipe in recipes)
    return Cost(pass_count * workload.classifier_seconds, image_count / 2 * workload.image_bytes)


def _collect_denoisers(
    gans: dict[str, TrainedGan], search: Search, baselines: dict[str, nn.Module]
) -> dict[str, nn.Module]:
    denoisers = {"tensor": search.best} | {k: v for k, v in baselines.items() if k == "jpeg"}
    denoisers |= {name: trained.denoiser for name, trained in gans.items()}
    return denoisers | {"gan+tensor": nn.Sequential(denoisers["gan"], search.best)}


def _evaluate(
    setup: Setup,
    fold: int,
    trained: TrainedClassifier,
    surrogate: TrainedClassifier | None,
    **inputs: Any,
) -> Plan[Report]:
    return plan_report(
        create_evaluation_config(setup, trained, surrogate), _collect_denoisers(**inputs)
    )


def _estimate_evaluation(workload: Workload, fold: int) -> Cost:
    return Cost(
        3 * workload.estimate_white_box_seconds(), 5 * workload.test_count * workload.image_bytes
    )


def _score_unseen_attacks(
    setup: Setup, fold: int, trained: TrainedClassifier, report: Report, **inputs: Any
) -> Plan[pd.DataFrame]:
    rows = report.table.query("attacker == 'white-box'")
    rows = rows.assign(target=rows.denoiser, attack=f"white-box, {setup.settings.mode}")
    config = create_evaluation_config(setup, trained, None)
    plan = plan_unseen_attacks(config, _collect_denoisers(**inputs))
    return map_result(
        plan, lambda table: pd.concat([table, rows[table.columns]], ignore_index=True)
    )


def _estimate_unseen_attacks(workload: Workload, fold: int) -> Cost:
    return Cost(340 * workload.test_count * workload.classifier_seconds)


def _create_tables(
    setup: Setup,
    attacks: pd.DataFrame,
    gans: dict[str, TrainedGan],
    report: Report,
    trained: TrainedClassifier,
) -> ExtensionTables:
    rows = create_report_rows(report).query("denoiser in ('gan', 'gan+tensor')")
    curves = pd.concat(gan.history.assign(denoiser=name) for name, gan in gans.items())
    extras = {"gan_attacks": attacks, "gan_curves": curves}
    return ExtensionTables(add_run_columns(setup, 0, trained, rows), extras)


EXTENSION = Extension(
    name="gan",
    steps=(
        Step(
            "gan",
            "GAN, with and without discriminator",
            _NOTEBOOK,
            _train_gans,
            _estimate_training,
            {"trained": Input("train")},
            depends_on_threat=False,
        ),
        Step(
            "gan-evaluate",
            "evaluation of the GAN",
            _NOTEBOOK,
            _evaluate,
            _estimate_evaluation,
            _DENOISER_INPUTS | CLASSIFIER_INPUTS,
        ),
        Step(
            "gan-attacks",
            "attacks that the GAN was not trained on",
            _NOTEBOOK,
            _score_unseen_attacks,
            _estimate_unseen_attacks,
            {"report": Input("gan-evaluate"), "trained": Input("train")} | _DENOISER_INPUTS,
        ),
    ),
    settings_type=GanSettings,
    profile_settings={
        "demo": {"gan_steps": 500, "n_gan": 3000},
        "demo/digits": {"gan_steps": 200, "n_gan": 1200},
        "*/large": {"n_gan": 500},
    },
    create_tables=_create_tables,
    table_inputs={
        "attacks": Input("gan-attacks"),
        "gans": Input("gan"),
        "report": Input("gan-evaluate"),
        "trained": Input("train"),
    },
    plots={
        "gan_curves": "advt_lib.extensions.gan.plots:plot_gan_curves",
        "gan_attacks": "advt_lib.extensions.gan.plots:plot_gan_attacks",
    },
)
