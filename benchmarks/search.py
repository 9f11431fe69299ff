"""Compare the search with random trials that call TensorLy on one image at a time."""

import argparse
import itertools
import statistics

import torch

import advt_lib as advt
import common
import reference
from advt_lib.execution.ray_backend import cluster
from advt_lib.search import get_space

DEFAULT_TRIAL_COUNT = 200


def load_attacked_images(model, split, start, stop, threat):
    """Return the images `start` to `stop` of `split`, their labels, and AutoAttack's images."""
    x, y = (tensor[start:stop] for tensor in split.tensors(stop))
    return x, y, advt.attack("autoattack", model, x, y, threat, store=common.STORE_DIRECTORY)


def compute_score(model, denoiser, x, y, attacked):
    """Return the mean of the accuracies on `x` and on `attacked`."""
    return statistics.mean(
        (advt.predict(model, denoiser(images)) == y).float().mean().item()
        for images in (x, attacked)
    )


def measure_trial_seconds(model, denoisers, x):
    """Return the mean seconds per image of a trial, with TensorLy's faster backend for each."""
    denoising_seconds = statistics.mean(
        min(
            common.time_call(reference.denoise, x[:2], denoiser.settings, backend)[0] / 2
            for backend in ("numpy", "pytorch")
        )
        for denoiser in denoisers
    )
    batch = x[:250]
    return denoising_seconds + common.measure_min_seconds(advt.predict, model, batch) / len(batch)


def main():
    """Print the duration of both searches, and the held-out score of their best denoisers."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dataset", default="cifar10")
    parser.add_argument("--space", default="default")
    parser.add_argument(
        "--images", type=int, default=500, help="images to search on; twice as many are held out"
    )
    parser.add_argument(
        "--sample", type=int, default=40, help="configurations on which TensorLy is timed"
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--trials", type=int, default=DEFAULT_TRIAL_COUNT, help="trials of TPE")
    parser.add_argument("--random-trials", type=int, default=DEFAULT_TRIAL_COUNT)
    args = parser.parse_args()
    common.print_environment()

    experiment, image_count = advt.Experiment(dataset=args.dataset), args.images
    threat, model, val = experiment.threat, experiment.classifier(0), experiment.data.fold(0)[1]
    space = get_space(args.space, val.image_shape)
    cluster.stop_local_instance()  # the search's duration must include the start of Ray
    x, y, attacked = load_attacked_images(model, val, 0, image_count, threat)
    held_out = load_attacked_images(model, val, image_count, 3 * image_count, threat)

    def run_search(trials, seed, **options):
        return advt.tune(
            model, x, y, threat, trials, seed, space=space, attack=attacked, ray=True, **options
        )

    def describe_best(search):
        score = compute_score(model, search.best, *held_out)
        return f"{score:.1%} on {2 * image_count} held-out images: {search.best}"

    seconds, search = common.time_call(run_search, args.trials, args.seed)
    print(f"AdvT: {seconds:.0f} s including Ray's start, {describe_best(search)}", flush=True)

    denoisers = list(itertools.islice(space.sample(x.shape[1:], args.seed), args.sample))
    interleaved = torch.stack([x, attacked], 1).flatten(0, 1)
    pass_count = args.random_trials * len(interleaved)
    reference_seconds = pass_count * measure_trial_seconds(model, denoisers, interleaved)
    print(
        f"TensorLy: {reference_seconds:.0f} s, extrapolated from 2 images and {args.sample} "
        f"configurations: {reference_seconds / seconds:.0f}x",
        flush=True,
    )

    # These trials use AdvT's denoiser, which saves hours, and a seed that TPE did not use.
    random_search = run_search(
        args.random_trials, args.seed + 1, sampler="random", store=common.STORE_DIRECTORY
    )
    print(f"{args.random_trials} random trials: {describe_best(random_search)}")


if __name__ == "__main__":
    main()
