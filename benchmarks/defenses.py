"""Compare fine-tuning, adversarial training and certification with plain loops and TensorLy."""

import argparse
import copy

import torch
from torch.nn import functional as F

import advt_lib as advt
import common
import reference
import training
from denoiser import measure_tensorly_seconds

THREAT, SIGMA = advt.Threat("Linf", "8/255"), 0.125
DENOISER = advt.TensorDenoiser("tt", (8, 7, 3), patch=4, layout="stack")


def run_n_fgsm(model, x, y):
    """Add uniform noise to `x`, and take one step of FGSM without projecting."""
    noise = torch.empty_like(x).uniform_(-THREAT.eps, THREAT.eps)
    x = (x + noise).clamp(0, 1).requires_grad_()
    (gradient,) = torch.autograd.grad(F.cross_entropy(model(x), y), x)
    return (x.detach() + THREAT.eps * gradient.sign()).clamp(0, 1)


@torch.no_grad()
def run_plain_smoothing(model, x, denoise):
    """Classify as many noisy copies as `advt.certify`: one batch to select, and one to vote."""
    for image in x:
        for sample_count in (64, 1000):
            noisy = (image + SIGMA * torch.randn(sample_count, *image.shape)).clamp(0, 1)
            model(denoise(noisy)).argmax(1).bincount()


def main():
    """Print the duration of each function and of its plain counterpart, on CIFAR-10."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=2048, help="number of training images")
    parser.add_argument("--certified", type=int, default=3, help="number of images to certify")
    args = parser.parse_args()
    common.print_environment()

    train, val = advt.load_dataset("cifar10").fold(0)
    train, val = training.load_into_memory(train.first(args.images)), val.first(10)
    recipe, (x, y) = advt.Recipe(epochs=1, batch_size=128), train.tensors(args.certified)
    classifier = advt.train(train, val, recipe).classifier
    contiguous_classifier = copy.deepcopy(classifier).to(memory_format=torch.contiguous_format)
    plain_forward = training.create_plain_forward(contiguous_classifier)
    _, fastest_backend = measure_tensorly_seconds(train.tensors(32)[0], DENOISER, 3)

    def denoise_with_tensorly(images):
        return reference.denoise(images, DENOISER.settings, fastest_backend)[0]

    def run_plain_training(preprocess):
        training.run_plain_loop(train, recipe, 10, "cpu", 0, preprocess)

    comparisons = {
        "fine_tune": (
            lambda: advt.fine_tune(classifier, train, val, DENOISER, recipe=recipe),
            lambda: run_plain_training(lambda model, images, labels: denoise_with_tensorly(images)),
        ),
        "train_adversarially": (
            lambda: advt.train_adversarially(train, val, THREAT, recipe),
            lambda: run_plain_training(run_n_fgsm),
        ),
        "certify, tensor denoiser": (
            lambda: advt.certify(classifier, x, y, SIGMA, DENOISER),
            lambda: run_plain_smoothing(plain_forward, x, denoise_with_tensorly),
        ),
        "certify, no denoiser": (
            lambda: advt.certify(classifier, x, y, SIGMA),
            lambda: run_plain_smoothing(plain_forward, x, lambda images: images),
        ),
    }
    for name, functions in comparisons.items():
        seconds, reference_seconds = (common.time_call(function)[0] for function in functions)
        print(
            f"{name}: {seconds:.1f} s, plain loop {reference_seconds:.1f} s: "
            f"{reference_seconds / seconds:.2f}x"
        )


if __name__ == "__main__":
    main()
