"""Measure an image directory's throughput against torchvision, and memory at two dataset sizes."""

import argparse
import multiprocessing
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch
import torchvision
from PIL import Image
from sklearn.datasets import load_sample_images
from torchvision import transforms

import advt_lib as advt
import common


def write_dataset(directory, image_count):
    """Write `image_count` files into `directory`: two classes, each hard links to one JPEG."""
    for label, photo in enumerate(load_sample_images().images):
        class_directory = directory / str(label)
        class_directory.mkdir(parents=True)
        Image.fromarray(photo).resize((500, 375)).save(class_directory / "0.jpg", quality=90)
        for index in range(1, image_count // 2):
            os.link(class_directory / "0.jpg", class_directory / f"{index}.jpg")


def print_throughput(directory):
    """Print the images per second that AdvT and torchvision load from `directory`."""
    transform = transforms.Compose(
        [transforms.Resize(224, Image.BICUBIC), transforms.CenterCrop(224), transforms.ToTensor()]
    )
    reference = torchvision.datasets.ImageFolder(directory, transform)
    loaders = {
        "AdvT": advt.load_dataset(directory).train.batches(64),
        "ImageFolder": torch.utils.data.DataLoader(reference, 64),
        "ImageFolder with workers": torch.utils.data.DataLoader(
            reference, 64, num_workers=torch.get_num_threads()
        ),
    }
    for label, batches in loaders.items():
        seconds, image_count = common.time_call(sum, (len(x) for x, _ in batches))
        print(f"{label}: {image_count / seconds:.0f} images/s", flush=True)


def measure_epoch(directory):
    """Train for one epoch on `directory`, and return a line with the time and the peak memory."""
    train, val = advt.load_dataset(directory, test_share=0.05).fold(0, of=20)
    recipe = advt.Recipe(width=2, depth=1, epochs=1, batch_size=32)
    seconds, _ = common.time_call(advt.train, train, val.at_most(50), recipe)
    peak_megabytes = common.get_peak_memory() / 1e6
    return f"{len(train):,} training images: {seconds:.0f} s, peak {peak_megabytes:.0f} MB"


def main():
    """Run the benchmark on `--images` images, and on ten times as many."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=2000)
    base_count = parser.parse_args().images
    common.print_environment()
    with tempfile.TemporaryDirectory() as root:
        directories = []
        for image_count in (base_count, 10 * base_count):
            directories.append(Path(root, str(image_count)))
            write_dataset(directories[-1], image_count)
        print_throughput(directories[0])
        # Each measurement needs a new process, since a process's peak memory cannot be reset.
        context = multiprocessing.get_context("forkserver")
        with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
            print(*pool.map(measure_epoch, directories), sep="\n")


if __name__ == "__main__":
    main()
