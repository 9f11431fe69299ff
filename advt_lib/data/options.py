"""The options that every dataset loader receives."""

from dataclasses import dataclass

from advt_lib.core.validation import parse_integer, parse_number


@dataclass(frozen=True)
class LoadOptions:
    """The validated keyword arguments of `load_dataset`.

    Attributes:
        size: The side length of the square images to produce, or None for the loader's default.
        test_share: The fraction of the images to hold out for testing, or None for the default.
    """

    size: int | None = None
    test_share: float | None = None

    def __post_init__(self) -> None:
        if self.size is not None:
            object.__setattr__(self, "size", parse_integer("size", self.size))
        if self.test_share is not None:
            test_fraction = parse_number("test_share", self.test_share, 0, 1)
            object.__setattr__(self, "test_share", test_fraction)
