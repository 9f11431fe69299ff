"""An ablation of the paper's accuracy: the authors' method on one fold, one change at a time."""

import argparse
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

import advt_lib as advt
from advt_lib import stats
from advt_lib.attacks.autoattack import run_apgd
from advt_lib.attacks.early_stopping import with_early_stopping
from advt_lib.attacks.victim import prepare_for_attack
from advt_lib.decompositions import METHODS, approximate
from advt_lib.results import formats

TRIAL_COUNT, WHITE_BOX_IMAGE_COUNT = 64, 250
EARLY_STOPPED_APGD = "first-wrong"  # its name in the column `attack`


@dataclass(frozen=True)
class Variant:
    """One change of the `laptop` profile.

    Args:
        settings: Overrides of the profile's settings.
        attack: The unaware attacker's attack: a key of `ATTACKS`, or `EARLY_STOPPED_APGD`.
        clamp: Whether the denoiser clamps its output to [0, 1].
    """

    settings: dict = field(default_factory=dict)
    attack: str = "autoattack"
    clamp: bool = True


# The keys are the values of the column `variant` in the published paper_gap.csv.
VARIANTS = {
    "the laptop profile": Variant(),
    "ten times the weight decay": Variant({"weight_decays": 0.2}),
    "half the width": Variant({"width": 20}),
    "APGD's image of highest loss": Variant(attack="apgd-transfer"),
    "APGD's first wrong image": Variant(attack=EARLY_STOPPED_APGD),
    "FAB's nearest wrong image": Variant(attack="fab-t"),
    "no clamp": Variant(clamp=False),
}


class UnclampedDenoiser(advt.TensorDenoiser):
    """A tensor denoiser whose output may leave [0, 1]."""

    def _denoise_chunk(self, x):
        patches = approximate(METHODS[self.method], *self._get_tensor_and_target(x))
        return self.patcher.merge(patches, x.shape[2:], self.merge)


def run_attack(name, model, x, y, experiment):
    """Return the images `x` after the attack `name`, with the threat and store of `experiment`."""
    threat, batch_size = experiment.threat, experiment.settings.attack_batch
    if name != EARLY_STOPPED_APGD:
        return advt.attack(name, model, x, y, threat, batch_size=batch_size, store=experiment.store)
    with prepare_for_attack(model, 0) as victim:
        is_correct, attacked = victim.is_correct(*victim.copy_batch(x, y)).cpu(), x.clone()
        if is_correct.any():
            batch = victim.copy_batch(x[is_correct], y[is_correct])
            attacked[is_correct] = with_early_stopping(run_apgd)(victim, *batch, threat).cpu()
    return attacked


def tune_denoiser(variant, model, experiment):
    """Return the best denoiser in the authors' space against the attack of `variant`."""
    (x, y), threat = experiment.images("val"), experiment.threat
    attacked = run_attack(variant.attack, model, x, y, experiment)
    options = {"attack": attacked, "store": experiment.store}
    search = advt.tune(model, x, y, threat, TRIAL_COUNT, space="authors", **options)
    if not variant.clamp:
        candidates = [UnclampedDenoiser(**denoiser.settings) for denoiser in search.top(10)]
        search = advt.tune(model, x, y, threat, space=candidates, **options)
    return search.best


def evaluate_variant(name, norm):
    """Return a row for each denoiser and attacker, for the variant `name` in `norm`."""
    variant = VARIANTS[name]
    experiment = advt.Experiment("laptop", "cifar10", norm, folds=1, ray="off", **variant.settings)
    model, (x, y) = experiment.classifier().to(experiment.setup.device), experiment.images("test")
    denoiser = tune_denoiser(variant, model, experiment)
    report = advt.evaluate(
        model,
        x,
        y,
        experiment.threat,
        {"tensor": denoiser},
        mode="quick",
        attack="autoattack",
        extra={"given": run_attack(variant.attack, model, x, y, experiment)},
        batch_size=experiment.settings.attack_batch,
        n_white_box=WHITE_BOX_IMAGE_COUNT,
        store=experiment.store,
    )
    is_correct_by_row = {}
    for denoiser_name, result in report.results.items():
        unaware_result = result.attack_results["white-box", "given"]
        is_correct_by_row[denoiser_name, "clean", ""] = report.correct("clean", denoiser_name)
        is_correct_by_row[denoiser_name, "unaware", variant.attack] = unaware_result.is_correct[0]
    strongest = report.correct("unaware-strongest")
    is_correct_by_row["tensor", "unaware-strongest", "autoattack, di-fgsm"] = strongest
    is_correct_by_row["tensor", "white-box", "quick"] = report.correct("white-box")
    return pd.DataFrame(
        {
            "threat": str(experiment.threat),
            "variant": name,
            "denoiser": denoiser_name,
            "attacker": attacker,
            "attack": attack,
            **stats.accuracy(is_correct)._asdict(),
            "setting": "" if denoiser_name == "none" else denoiser.extra_repr(),
        }
        for (denoiser_name, attacker, attack), is_correct in is_correct_by_row.items()
    )


def main():
    """Print the accuracies of every variant, and optionally write them to a file."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--norm", default="Linf")
    parser.add_argument("--out", type=Path, help="the CSV file to write")
    args = parser.parse_args()
    table = pd.concat(evaluate_variant(name, args.norm) for name in VARIANTS).round(6)
    if args.out:
        args.out.write_text(formats.format_csv(table), encoding="utf-8")
    accuracies = table.pivot(index="variant", columns=["denoiser", "attacker"], values="accuracy")
    print(
        f"Accuracy in %, n = {table.n.max()}; white-box in quick mode, n = {WHITE_BOX_IMAGE_COUNT}"
    )
    print((100 * accuracies.loc[list(VARIANTS)]).to_string(float_format="%.1f"))


if __name__ == "__main__":
    main()
