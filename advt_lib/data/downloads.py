"""Public datasets in the data directory, from Parquet files or torchvision's downloads."""

from dataclasses import replace

from filelock import FileLock

from advt_lib.core import paths
from advt_lib.data.arrays import from_arrays
from advt_lib.data.decode import DEFAULT_SIZE
from advt_lib.data.image_directory import load_image_directory
from advt_lib.data.options import LoadOptions
from advt_lib.data.parquet import find_parquet_files, load_parquet
from advt_lib.data.splits import Dataset


def load_public_dataset(name: str, torchvision_name: str, options: LoadOptions) -> Dataset:
    """Load a dataset from Parquet files if they exist, and otherwise through torchvision.

    Args:
        name: The name of the dataset, and of its Parquet subdirectory in the data directory.
        torchvision_name: The name of its class in `torchvision.datasets`.
        options: The image size and the test fraction.

    Returns:
        The dataset.

    Raises:
        FileNotFoundError: If it is not in the data directory, and the download fails.
    """
    data_directory = paths.get_data_directory()
    if find_parquet_files(data_directory / name):
        return load_parquet(data_directory / name, name, options)
    import torchvision

    dataset_class = getattr(torchvision.datasets, torchvision_name)
    try:
        sources = [dataset_class(data_directory, train=train) for train in (True, False)]
    except RuntimeError, OSError:  # the files are missing, or fail torchvision's checksums
        try:
            data_directory.mkdir(parents=True, exist_ok=True)
            with FileLock(data_directory / f"{name}.lock"):
                sources = [
                    dataset_class(data_directory, train=train, download=True)
                    for train in (True, False)
                ]
        except (RuntimeError, OSError) as error:
            if hasattr(dataset_class, "url"):
                files, destination = dataset_class.url, data_directory
            else:
                files = "its four uncompressed idx files"
                destination = data_directory / torchvision_name / "raw"
            raise FileNotFoundError(
                f"{name} is not in {data_directory}, and the download failed ({error}). "
                f"Copy {files} into {destination}, or Hugging Face's train-*.parquet and "
                f"test-*.parquet into {data_directory / name}. ADVT_DATA sets the data directory."
            ) from None
    splits = [(source.data, source.targets) for source in sources]
    return from_arrays(name, splits, options, sources[0].classes)


def load_imagenet(options: LoadOptions) -> Dataset:
    """Load ImageNet (Deng et al., 2009) from the data directory.

    It is never downloaded, since a download requires accepting its terms of access.

    Args:
        options: The image size, 224 by default, and the test fraction.

    Returns:
        The dataset.

    Raises:
        FileNotFoundError: If the data directory has no subdirectory `imagenet`.
    """
    directory = paths.get_data_directory() / "imagenet"
    if not directory.is_dir():
        raise FileNotFoundError(
            f"ImageNet is not in {directory}. Download it from image-net.org, and store it there "
            "as train/<wnid>/ and val/<wnid>/, or as Hugging Face's Parquet files. A pretrained "
            "classifier needs only val/. ADVT_DATA sets the parent directory."
        )
    if find_parquet_files(directory):
        options = replace(options, size=options.size or DEFAULT_SIZE)
        return load_parquet(directory, "imagenet", options)
    return load_image_directory(directory, "imagenet", options)
