"""Fixtures for all tests."""

import io
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image
from sklearn.datasets import load_sample_image
from torch.nn import functional as F

import advt_lib as advt


@pytest.fixture(scope="session")
def photos():
    """Crops of two photographs, 8 × 3 × 32 × 32 floats in [0, 1]."""
    originals = [
        torch.tensor(load_sample_image(name)).permute(2, 0, 1) / 255
        for name in ("china.jpg", "flower.jpg")
    ]
    crops = [
        original[:, top : top + 128, left : left + 128]
        for original in originals
        for top in (100, 250)
        for left in (120, 300)
    ]
    return F.avg_pool2d(torch.stack(crops), 4).contiguous()


@pytest.fixture(scope="session")
def digits():
    """The mnist-5k dataset."""
    return advt.load_dataset("mnist-5k")


@pytest.fixture(scope="session")
def classifier(digits):
    """A small classifier, trained on fold 0 of `digits`."""
    recipe = advt.Recipe(width=8, depth=1, epochs=2, batch_size=64, flip=False, shift=0)
    return advt.train(*digits.fold(0), recipe).classifier


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    """An empty working directory, whose path is long and contains special characters."""
    directory = tmp_path / "my work {0} $HOME é" / ("deep" * 20)
    directory.mkdir(parents=True)
    monkeypatch.chdir(directory)
    monkeypatch.delenv("ADVT_DATA", raising=False)
    monkeypatch.delenv("ADVT_RUNS", raising=False)
    return directory


def encode_png(pixels):
    """Return the content of a PNG file of `pixels`, H × W × 3."""
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "PNG")
    return buffer.getvalue()


@pytest.fixture
def made_up_cifar(workspace):
    """A function that writes a synthetic dataset in CIFAR's Parquet layout to `data/<name>`.

    It writes `n` images for each split, and returns the training pixels, `n` × 32 × 32 × 3, and
    their labels.
    """

    def write_dataset(name, classes, n=200):
        rng = np.random.default_rng(0)
        directory = workspace / "data" / name
        directory.mkdir(parents=True)
        class_means = rng.integers(60, 195, (len(classes), 4, 4, 3)).repeat(8, 1).repeat(8, 2)
        label_column = "fine_label" if name == "cifar100" else "label"
        features = {label_column: {"names": classes}}
        metadata = {"huggingface": json.dumps({"info": {"features": features}})}
        for split in ("test", "train"):
            labels = rng.permutation(n) % len(classes)
            pixels = (class_means[labels] + rng.integers(-30, 30, (n, 32, 32, 3))).astype(np.uint8)
            images = [{"bytes": encode_png(image), "path": ""} for image in pixels]
            table = pa.table({"img": images, label_column: labels}, metadata=metadata)
            for shard_index in range(2):
                pq.write_table(
                    table.slice(shard_index * n // 2, n // 2),
                    directory / f"{split}-0000{shard_index}-of-00002.parquet",
                )
        return pixels, labels

    return write_dataset
