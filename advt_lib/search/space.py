"""The configurations that a search may try."""

import math
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from advt_lib.core.images import is_large
from advt_lib.core.key_names import declare_key_names
from advt_lib.core.validation import parse_choice, parse_integer
from advt_lib.decompositions import METHODS
from advt_lib.denoisers import TensorDenoiser
from advt_lib.denoisers.patcher import LAYOUTS, MERGERS, Patcher

type Suggest = Callable[[str, Sequence[Any]], Any]  # chooses a named hyperparameter's value
_DEFAULT_RANKS = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 20, 24, 28, 32, 40, 48, 64)


@declare_key_names("Space", "methods layouts patches strides mergers ranks")
@dataclass(frozen=True)
class Space:
    """The values that each parameter of a `TensorDenoiser` may take.

    Combinations that do not fit the images are omitted.

    Args:
        methods: Keys of `advt_lib.decompositions.METHODS`.
        layouts: Layouts of the patch tensor.
        patches: Patch sizes in pixels.
        strides: Strides in pixels.
        mergers: "mean", "max" or both.
        ranks: The values that any rank may take; "authors" for the rule of the authors' code; or
            None for a grid from a quarter of the mode (6 at most) to its size (64 at most), which
            does not truncate modes of up to 3, such as colour.
    """

    methods: Sequence[str] = ("tt", "tucker")
    layouts: Sequence[str] = LAYOUTS
    patches: Sequence[int] = (4, 8, 16, 24)
    strides: Sequence[int] = (1, 2, 4)
    mergers: Sequence[str] = MERGERS
    ranks: Sequence[int] | str | None = None

    def __post_init__(self) -> None:
        parsers: dict[str, Callable[[Any], Any]] = {
            "methods": lambda value: parse_choice("method", value, METHODS),
            "layouts": lambda value: parse_choice("layout", value, LAYOUTS),
            "patches": lambda value: parse_integer("patch", value),
            "strides": lambda value: parse_integer("stride", value),
            "mergers": lambda value: parse_choice("merger", value, MERGERS),
        }
        if self.ranks == "authors":
            if (tuple(self.methods), tuple(self.layouts)) != (("tt",), ("stack",)):
                raise ValueError('ranks="authors" requires methods=["tt"] and layouts=["stack"].')
        elif self.ranks is not None:
            parsers["ranks"] = lambda value: parse_integer("rank", value)
        for name, parse in parsers.items():
            values = getattr(self, name)
            values = [parse(v) for v in ([values] if isinstance(values, str | int) else values)]
            if not values:
                raise ValueError(f"The space has no {name}.")
            values = sorted(values) if isinstance(values[0], int) else values
            object.__setattr__(self, name, tuple(dict.fromkeys(values)))

    def get_strides_by_patch(self, image_shape: Sequence[int]) -> dict[int, list[int]]:
        """Return the valid strides of each patch size that fits `image_shape`, C × H × W.

        Raises:
            ValueError: If no patch size fits.
        """
        strides_by_patch: dict[int, list[int]] = {}
        for patch in self.patches:
            for stride in self.strides:
                if stride <= patch <= min(image_shape[1:]):
                    shape = Patcher(patch, stride, layout="stack").tensor_shape(*image_shape)
                    if self.ranks != "authors" or all(_get_authors_ranks(shape)):
                        strides_by_patch.setdefault(patch, []).append(stride)
        if not strides_by_patch:
            raise ValueError(f"No configuration of {self} fits images of {tuple(image_shape)}.")
        return strides_by_patch

    def build_denoiser(self, suggest: Suggest, image_shape: Sequence[int]) -> TensorDenoiser:
        """Build one valid denoiser.

        Args:
            suggest: Chooses a value, given a hyperparameter's name and its options.
            image_shape: C × H × W.

        Returns:
            The denoiser in canonical form: configurations with the same output are equal.
        """
        strides_by_patch = self.get_strides_by_patch(image_shape)
        method, layout = suggest("method", self.methods), suggest("layout", self.layouts)
        patch = suggest("patch", list(strides_by_patch))
        stride, merge = suggest("stride", strides_by_patch[patch]), suggest("merge", self.mergers)
        if stride == patch:
            merge = self.mergers[0]  # no patches overlap
        geometry = {"patch": patch, "stride": stride, "layout": layout, "merge": merge}
        shape = TensorDenoiser(method, energy=1, **geometry).tensor_shape(image_shape)
        tensor_format = METHODS[method].format
        ranks = [math.prod(shape)] * tensor_format.count_ranks(len(shape))
        for index in range(len(ranks)):
            max_rank = tensor_format.cap_ranks(shape, tuple(ranks))[index]
            ranks[index] = suggest(f"rank {index + 1}", self._get_ranks(shape, index, max_rank))
        return TensorDenoiser(method, tensor_format.cap_ranks(shape, tuple(ranks)), **geometry)

    def _get_ranks(self, shape: Sequence[int], index: int, max_rank: int) -> Sequence[int]:
        if self.ranks == "authors":
            return _get_authors_ranks(shape)[index]
        if self.ranks is not None:
            return sorted({min(int(rank), max_rank) for rank in self.ranks})
        min_rank = max_rank if max_rank <= 3 else min(max(2, math.ceil(max_rank / 4)), 6)
        return sorted({min(rank, max_rank) for rank in _DEFAULT_RANKS if rank >= min_rank})

    def sample(self, image_shape: Sequence[int], seed: int = 0) -> Iterator[TensorDenoiser]:
        """Yield distinct random denoisers for `image_shape`, C × H × W, determined by `seed`.

        The iterator ends after 1,000 consecutive duplicates.
        """
        rng, seen, duplicate_count = random.Random(seed), set(), 0
        while duplicate_count < 1000:
            denoiser = self.build_denoiser(lambda _, options: rng.choice(options), image_shape)
            duplicate_count = duplicate_count + 1 if repr(denoiser) in seen else 0
            if not duplicate_count:
                seen.add(repr(denoiser))
                yield denoiser


def _get_authors_ranks(shape: Sequence[int]) -> list[range]:
    patch_count, patch, _, channels = shape
    first_ranks = range(12, 2 * min(patch_count, channels * patch**2) // 3 + 1, 4)
    return [first_ranks, range(8, channels * patch + 1, 4), range(channels, channels + 1)]


SPACES = {
    "default": Space(),
    "large": Space(patches=(4, 8), strides=(2, 4)),
    "authors": Space(methods=("tt",), layouts=("stack",), mergers=("mean",), ranks="authors"),
    "all": Space(methods=tuple(METHODS)),
}


def get_space(space: Space | str, image_shape: Sequence[int]) -> Space:
    """Return `space`, or the entry of `SPACES` of that name, if it fits `image_shape`, C × H × W.

    For large images "default" means "large", since wide patches would take seconds per image.
    """
    if not isinstance(space, Space):
        name = parse_choice("space", space, SPACES)
        space = SPACES["large" if name == "default" and is_large(image_shape) else name]
    space.get_strides_by_patch(image_shape)
    return space
