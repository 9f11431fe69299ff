"""Compare the quick mode with stock AutoAttack, on three adversarially trained classifiers."""

import argparse

import pyautoattack

import advt_lib as advt
import common
from classifiers import train_robust_classifier

TASKS = {
    "digits": ("mnist-5k", advt.Threat("Linf", 0.15)),
    "cifar10-linf": ("cifar10", advt.Threat("Linf", "8/255")),
    "cifar10-l2": ("cifar10", advt.Threat("L2", 0.5)),
}


def run_pyautoattack(model, x, y, threat):
    """Return the accuracy of `model` under pyautoattack's standard evaluation."""
    attack = pyautoattack.AutoAttack(model, norm=threat.norm, eps=threat.eps, seed=0)
    _, predictions = attack.run_standard_evaluation(x, y)
    return (predictions == y).float().mean().item()


def main():
    """Print the white-box accuracy and the duration of each evaluation."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--modes", nargs="+", default=["quick"], help="quick, full or both")
    parser.add_argument("--images", type=int, default=500, help="number of test images")
    args = parser.parse_args()
    common.print_environment()
    for dataset, threat in (TASKS[name] for name in args.tasks):
        data = advt.load_dataset(dataset)
        model = train_robust_classifier(data, threat, seed=0).requires_grad_(False)
        x, y = data.test.tensors(args.images)
        clean_accuracy = (advt.predict(model, x) == y).float().mean()
        print(f"{dataset}, {threat}, n = {len(x)}, clean {clean_accuracy:.1%}")
        reference_seconds, accuracy = common.time_call(run_pyautoattack, model, x, y, threat)
        print(f"  pyautoattack: white-box {accuracy:.1%} in {reference_seconds:.1f} s", flush=True)
        for mode in args.modes:
            seconds, report = common.time_call(advt.evaluate, model, x, y, threat, mode=mode)
            print(
                f"  {mode}: white-box {report.accuracy('white-box'):.1%} in {seconds:.1f} s, "
                f"{reference_seconds / seconds:.1f}x",
                flush=True,
            )


if __name__ == "__main__":
    main()
