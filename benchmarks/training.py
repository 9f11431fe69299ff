"""Compare training with a plain DataLoader loop, or with --full time the default recipe."""

import argparse

import torch
from PIL import Image
from torch.nn import functional as F
from torchvision import transforms

import advt_lib as advt
import common
from advt_lib import stats
from advt_lib.data.splits import create_array_split
from advt_lib.training.loop import has_bfloat16


class AugmentedDataset(torch.utils.data.Dataset):
    """The images of `split`, augmented one at a time as in torchvision's CIFAR classes."""

    def __init__(self, split):
        pixels, self.labels = split.load_pixels()
        self.pixels = pixels.permute(0, 2, 3, 1).contiguous().numpy()
        crop, flip = transforms.RandomCrop(32, padding=2), transforms.RandomHorizontalFlip()
        self.transform = transforms.Compose([crop, flip, transforms.ToTensor()])

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        return self.transform(Image.fromarray(self.pixels[index])), self.labels[index]


def load_into_memory(split):
    """Return a decoded copy of `split`, so that no timing includes decoding."""
    pixels, labels = split.load_pixels()
    return create_array_split(pixels.numpy(), labels.numpy())


def create_plain_forward(classifier):
    """Return the forward pass of `classifier` without its conversion to channels-last."""
    return lambda x: classifier.network((x - classifier.mean) / classifier.std)


def run_plain_loop(split, recipe, class_count, device, worker_count, preprocess=None):
    """Train the recipe's network with its optimizers, in float32 and the default memory format.

    Args:
        split: The training images.
        recipe: The network and the hyperparameters.
        class_count: The number of classes.
        device: The device to train on.
        worker_count: The DataLoader's `num_workers`.
        preprocess: If given, `preprocess(forward, x, y)` returns the images to train on.
    """
    model = recipe.build_classifier(3, class_count)
    model.to(device, memory_format=torch.contiguous_format)
    forward, optimizers = create_plain_forward(model), recipe.create_optimizers(model)
    loader = torch.utils.data.DataLoader(
        AugmentedDataset(split),
        recipe.batch_size,
        shuffle=True,
        num_workers=worker_count,
        persistent_workers=worker_count > 0,
        pin_memory=device == "cuda",
    )
    for _ in range(recipe.epochs):
        for x, y in loader:
            x, y = x.to(device), y.to(device)
            x = x if preprocess is None else preprocess(forward, x, y)
            F.cross_entropy(forward(x), y).backward()
            for optimizer in optimizers:
                optimizer.step()
                optimizer.zero_grad()


def benchmark_default_recipe(data, device):
    """Print the duration and the accuracy of the default recipe on the first fold of `data`."""
    seconds, trained = common.time_call(advt.train, *data.fold(0), device=device)
    x, y = data.test.tensors()
    test_accuracy = stats.accuracy(advt.predict(trained.classifier, x) == y)
    print(
        f"{seconds / 60:.1f} minutes. Validation: {trained.history.val_accuracy.max():.4f}. "
        f"Test: {test_accuracy}"
    )


def benchmark_throughput(data, args):
    """Print the images per second of `advt.train` and of the plain loop, for two networks."""
    print(f"bfloat16 in hardware: {has_bfloat16(torch.device(args.device))}")
    train, val = data.fold(0)
    train, val = load_into_memory(train.first(args.images)), val.first(10)

    def time_both_loops(split, network, optimizer, epochs):
        recipe = advt.Recipe(network, epochs=epochs, optimizer=optimizer, learning_rate=0.01)
        return (
            common.time_call(run_plain_loop, split, recipe, 10, args.device, args.workers)[0],
            common.time_call(advt.train, split, val, recipe, device=args.device)[0],
        )

    image_count = len(train) * args.epochs
    for network, optimizer in (("small", "muon"), ("resnet18", "sgd")):
        time_both_loops(train.at_most(256), network, optimizer, 1)  # warm-up
        reference_seconds, seconds = time_both_loops(train, network, optimizer, args.epochs)
        print(
            f"{network}: {image_count / seconds:.0f} images/s, "
            f"plain loop {image_count / reference_seconds:.0f}: {reference_seconds / seconds:.2f}x"
        )


def main():
    """Run one of the two benchmarks on CIFAR-10."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--images", type=int, default=2048, help="number of training images")
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--workers", type=int, default=0, help="DataLoader workers")
    parser.add_argument("--full", action="store_true", help="train the default recipe on a fold")
    args = parser.parse_args()
    common.print_environment()
    data = advt.load_dataset("cifar10")
    if args.full:
        benchmark_default_recipe(data, args.device)
    else:
        benchmark_throughput(data, args)


if __name__ == "__main__":
    main()
