"""Compare the white-box attacker with the adaptive attack of each of nine broken defenses."""

import argparse

import pandas as pd

import advt_lib as advt
import common
from broken_defenses import DEFENSES, measure_accuracy
from classifiers import train_plain_classifier

EPS = {"Linf": 8 / 255, "L2": 0.5}


def measure_defense(name, classifier, x, y, threat, modes):
    """Return the accuracies in % of one defense: clean, under its adaptive attack, and by mode."""
    defense = DEFENSES[name]
    attacked = defense.attack(classifier, x, y, threat)
    threat.check(x, attacked)
    row = {"defense": name, "held out": defense.is_held_out, "threat": str(threat)}
    for column, images in {"clean": x, "adaptive": attacked}.items():
        row[column] = 100 * float(measure_accuracy(defense, classifier, images, y))
    for mode in modes:
        options = {"mode": mode, "store": common.STORE_DIRECTORY}
        report = advt.evaluate(classifier, x, y, threat, defense.denoiser, **options)
        row[mode] = 100 * report.accuracy("white-box")
    return row


def main():
    """Print a row for each defense and norm, on CIFAR-10 test images."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--defenses", nargs="+", choices=DEFENSES, default=list(DEFENSES))
    parser.add_argument("--norms", nargs="+", choices=EPS, default=list(EPS))
    parser.add_argument("--modes", nargs="+", default=["full", "quick"])
    parser.add_argument("--scale", type=float, default=1, help="factor of both eps")
    parser.add_argument("--images", type=int, default=100, help="number of test images")
    args = parser.parse_args()
    common.print_environment()
    data, rows = advt.load_dataset("cifar10"), []
    classifier = train_plain_classifier(data).requires_grad_(False)
    x, y = data.test.tensors(args.images)
    for norm in args.norms:
        for name in args.defenses:
            threat = advt.Threat(norm, args.scale * EPS[norm])
            rows.append(measure_defense(name, classifier, x, y, threat, args.modes))
            print(rows[-1], flush=True)
    print(f"Accuracy in %, n = {len(x)}")
    print(pd.DataFrame(rows).to_markdown(index=False, floatfmt=".1f"))


if __name__ == "__main__":
    main()
