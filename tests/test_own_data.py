"""User datasets: image directories, arrays, `.npz` files and torch Datasets."""

import os
import unicodedata
from pathlib import Path

import numpy as np
import pytest
import torch
import torchvision
from PIL import ExifTags, Image

import advt_lib as advt
from advt_lib.data import decode, parquet
from advt_lib.training import batch_loader

RNG = np.random.default_rng(0)
RGB = RNG.integers(256, size=(8, 12, 3), dtype=np.uint8)
GRAY = RGB[..., 0]
GRAY_AS_RGB = np.dstack([GRAY] * 3)
ALPHA = np.where(GRAY > 128, 255, 0).astype(np.uint8)


def save_image(path, image=RGB, **options):
    """Save an array or a Pillow image at `path`, creating the parent directories."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(path, **options)


def create_rotated_image():
    """Return `RGB` rotated by 90°, and the save options with the EXIF tag that reverts it."""
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    return Image.fromarray(np.rot90(RGB)), {"exif": exif}


def create_palette_image():
    """Return `RGB` as an image with one palette entry for each pixel."""
    image = Image.fromarray(np.arange(GRAY.size, dtype=np.uint8).reshape(GRAY.shape))
    image.putpalette(RGB.tobytes())
    return image


# File name → (image, save options, expected pixels)
IMAGE_FILES = {
    "rgb.BMP": (RGB, {}, RGB),
    "lossless.WebP": (RGB, {"lossless": True}, RGB),
    "grayscale.png": (GRAY, {}, GRAY_AS_RGB),
    "16_bit.png": (GRAY.astype(np.uint16) * 257, {}, GRAY_AS_RGB),
    "16_bit.TIF": (GRAY.astype(np.uint16) * 257, {}, GRAY_AS_RGB),
    "palette.gif": (create_palette_image(), {}, RGB),
    "alpha.png": (np.dstack([RGB, ALPHA]), {}, np.where(ALPHA[..., None], RGB, 255)),
    "cmyk.tiff": (Image.fromarray(RGB).convert("CMYK"), {}, RGB),
    "rotated.png": (*create_rotated_image(), RGB),
    "rotated.tif": (*create_rotated_image(), RGB),
    "wrong_suffix.jpg": (RGB, {"format": "PNG"}, RGB),
}


@pytest.mark.parametrize("file_name", IMAGE_FILES)
def test_image_format_decodes_to_expected_pixels(file_name, workspace):
    image, options, expected = IMAGE_FILES[file_name]
    save_image(f"images/test/a/{file_name}", image, **options)
    save_image("images/train/a/1.png")
    save_image("images/train/b/1.png")
    pixels = advt.load_dataset("images").test.load_pixels()[0][0]
    assert np.array_equal(pixels.permute(1, 2, 0), expected)


def test_directory_with_hidden_files_unicode_names_and_missing_class(workspace):
    composed, decomposed = (unicodedata.normalize(form, "é 猫") for form in ("NFC", "NFD"))
    for path in (
        f"Train/{composed}/1.png",
        "Train/Dog/nested/twice/1.png",
        "Train/only here/1.png",
        "Valid/Dog/1.png",
        f"TEST/{decomposed}/1.png",
        "TEST/dog/1.png",
        "Train/.ipynb_checkpoints/1.png",
        "Train/Dog/.ipynb_checkpoints/1.png",
        "__MACOSX/Train/1.png",
    ):
        save_image(f"pets/{path}")
    for path in ("Train/Dog/._1.png", "Train/Dog/Thumbs.db", "README.txt"):
        Path("pets", path).write_text("not an image")
    dataset = advt.load_dataset("pets")
    assert dataset.classes == ("Dog", "only here", composed)
    assert sorted(dataset.train.labels) == [0, 0, 1, 2]
    assert sorted(dataset.test.labels) == [0, 2]


def test_partition_directories_are_distinguished_from_class_directories(workspace):
    for directory in ("seg_train/seg_train/a", "seg_train/seg_train/b", "test_set/b", "seg_pred"):
        save_image(f"scenes/{directory}/1.png")
    dataset = advt.load_dataset("scenes")
    assert dataset.classes == ("a", "b")
    assert len(dataset.train) == 2
    assert dataset.test.labels.tolist() == [1]

    for stem in ("car/1", "car/2", "train/steam/1", "train/diesel/1"):
        save_image(f"vehicles/{stem}.png")
    assert advt.load_dataset("vehicles").classes == ("car", "train")

    for directory in ("train/a", "train/b", "val/images"):
        save_image(f"flat/{directory}/1.png")
    with pytest.raises(ValueError, match="such as 'images'"):
        advt.load_dataset("flat")


@pytest.fixture
def unsplit_directory(workspace):
    """The path of a directory of 3 classes × 10 images, named like a registered dataset."""
    for class_name in ("b", "A", "c"):
        for index in range(10):
            pixels = RNG.integers(256, size=(8, 8, 3), dtype=np.uint8)
            save_image(f"cifar10/{class_name}/{index}.png", pixels)
    return "./cifar10"


def test_unsplit_directory_holds_out_fraction_of_each_class(unsplit_directory):
    dataset = advt.load_dataset(unsplit_directory)
    assert dataset.name == "own-cifar10"
    assert np.bincount(dataset.test.labels).tolist() == [2, 2, 2]


def test_directory_equals_torchvision_image_folder(unsplit_directory):
    dataset = advt.load_dataset(unsplit_directory)
    reference = torchvision.datasets.ImageFolder(unsplit_directory)
    actual = {
        (image.permute(1, 2, 0).numpy().tobytes(), int(label))
        for split in (dataset.train, dataset.test)
        for image, label in zip(*split.load_pixels())
    }
    assert actual == {(image.tobytes(), label) for image, label in reference}
    wrapped = advt.load_dataset(reference)
    assert wrapped.classes == dataset.classes
    assert wrapped.test.tensors()[0].equal(dataset.test.tensors()[0])


def test_directory_digest_changes_only_if_a_file_changes(unsplit_directory):
    digest = advt.load_dataset(unsplit_directory).train.digest
    assert advt.load_dataset(unsplit_directory).train.digest == digest
    path = Path(unsplit_directory, "A/0.png")
    save_image(path, RGB[:8, :8])
    os.utime(path, (0, 0))
    assert advt.load_dataset(unsplit_directory).train.digest != digest


@pytest.mark.parametrize(("size", "expected_side_length"), [(None, 20), (10, 10)])
def test_mixed_sizes_are_center_cropped_to_squares(size, expected_side_length, workspace):
    landscape = np.zeros((20, 60), np.uint8)
    landscape[:, 15:45] = 200
    save_image("images/train/a/1.png", landscape)
    save_image("images/train/b/1.png", landscape)
    save_image("images/test/b/1.png", landscape.T.copy())
    dataset = advt.load_dataset("images", size=size)
    assert dataset.image_shape == (1, expected_side_length, expected_side_length)
    assert (dataset.train.load_pixels()[0] == 200).all()


def test_imagenet_labels_follow_wordnet_ids(workspace):
    for wordnet_id in ("n01443537", "n15075141"):
        save_image(f"data/imagenet/val/{wordnet_id}/1.JPEG")
    dataset = advt.load_dataset("ImageNet")
    assert sorted([*dataset.train.labels, *dataset.test.labels]) == [1, 999]
    assert dataset.classes[1] == "goldfish"
    assert dataset.image_shape == (3, 224, 224)


def test_truncated_or_oversized_image_raises(workspace, monkeypatch):
    save_image("images/train/a/1.png")
    save_image("images/train/b/1.png")
    path = Path("images/test/b/invalid image.jpg")
    save_image(path, np.tile(RGB, (20, 20, 1)))
    path.write_bytes(path.read_bytes()[:2000])
    with pytest.raises(ValueError, match=r"invalid image\.jpg is truncated or corrupt"):
        advt.load_dataset("images").test.tensors()
    path.write_bytes(b"")
    with pytest.raises(ValueError, match=r"invalid image\.jpg is truncated or corrupt"):
        advt.load_dataset("images")
    save_image(path, np.tile(RGB, (2, 1, 1)))
    monkeypatch.setattr(decode, "MAX_PIXELS", 100)
    with pytest.raises(ValueError, match=r"invalid image\.jpg exceeds the limit of 100 pixels"):
        advt.load_dataset("images")


def test_array_and_npz_layouts_give_equal_datasets(workspace):
    x, y = RNG.integers(256, size=(20, 6, 7, 3), dtype=np.uint8), np.arange(20) % 2
    np.savez("keras.npz", x_train=x[:15], y_train=y[:15, None], x_test=x[15:], y_test=y[15:, None])
    np.savez(
        "medmnist.npz",
        train_images=x[:9],
        train_labels=y[:9],
        val_images=x[9:15],
        val_labels=y[9:15],
        test_images=x[15:],
        test_labels=y[15:],
        classes=["0", "1"],
    )
    floats = torch.tensor(x).permute(0, 3, 1, 2) / 255
    array_splits = ((floats[:15], y[:15].astype(str)), (floats[15:], y[15:].astype(str)))
    for source in ("keras.npz", Path("medmnist.npz"), array_splits):
        dataset = advt.load_dataset(source)
        images, labels = dataset.train.tensors()
        assert dataset.classes == ("0", "1")
        assert (len(dataset.train), len(dataset.test)) == (15, 5)
        assert images.equal(floats[dataset.train.rows])
        assert labels.tolist() == y[dataset.train.rows].tolist()


def test_float_images_are_not_quantized():
    images = torch.rand(20, 6, 7)
    test = advt.load_dataset((images, np.arange(20) % 2)).test
    assert torch.cat([x for x, _ in test.batches(3)]).equal(images[test.rows, None])


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ((torch.randn(10, 3, 8, 8), torch.arange(10) % 2), "normalization into the classifier"),
        ((np.zeros((10, 8, 8)), np.arange(9) % 2), "10 images, but 9 labels"),
        ((np.zeros((10, 8, 8)), np.eye(10)), "one class for each image"),
        ((np.zeros((10, 64)), np.arange(10)), "N × H × W"),
        ("pickled.npz", "without object arrays"),
        ("unnamed.npz", "contains arr_0"),
        ("missing/path", "no dataset at"),
        (".", "subdirectory for each class"),
    ],
)
def test_invalid_source_raises(source, message, workspace):
    np.savez("pickled.npz", x=np.array([{}]), y=[0])
    np.savez("unnamed.npz", np.zeros(3))
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        advt.load_dataset(source)


def test_streamed_and_in_memory_data_train_equal_weights(made_up_cifar, monkeypatch):
    made_up_cifar("custom", ["a", "b"], n=40)

    def train_weights():
        train, val = advt.load_dataset("data/custom").fold(0)
        recipe = advt.Recipe(width=4, epochs=2, batch_size=8)
        return advt.train(train, val, recipe).classifier.state_dict()

    expected = train_weights()
    monkeypatch.setattr(parquet, "_MAX_IN_MEMORY_BYTES", 0)
    monkeypatch.setattr(batch_loader, "_MAX_RESIDENT_VALUES", 0)
    torch.testing.assert_close(train_weights(), expected, rtol=0, atol=0)
