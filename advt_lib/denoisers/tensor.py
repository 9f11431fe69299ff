"""The tensor denoiser: cut an image into patches, approximate them at low rank, and merge them."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import torch
from torch import Tensor, nn

from advt_lib.core.images import check_images
from advt_lib.core.key_names import declare_key_names
from advt_lib.core.validation import parse_choice, parse_integer, parse_number
from advt_lib.decompositions import METHODS, Ranks, approximate, factorize_in_groups
from advt_lib.decompositions.algebra import compute_energy, unfold
from advt_lib.denoisers.chunks import map_chunks
from advt_lib.denoisers.patcher import LAYOUTS, MERGERS, Patcher, check_patch_tensor

# An iterative method saves every sweep for the backward pass: about this many times its tensor.
_ITERATIVE_MEMORY_FACTOR = 32


@dataclass(frozen=True)
class Inspection:
    """The decomposition of one image's tensor, as returned by `TensorDenoiser.inspect`.

    Attributes:
        factors: A TensorLy `TuckerTensor`, `TTTensor` or `CPTensor`, in the current backend.
        ranks: The ranks after capping, or those that `energy` or `noise` selected.
        spectra: The singular values of each unfolding of the tensor, in descending order.
        relative_error: The relative Frobenius error of the approximation, before merging.
        compression_ratio: The number of values in the tensor, divided by that in the factors.
        image_compression_ratio: The number of values in the image, divided by that in the factors.
    """

    factors: Any
    ranks: Ranks
    spectra: list[Tensor]
    relative_error: float
    compression_ratio: float
    image_compression_ratio: float


@declare_key_names("TensorDenoiser")
class TensorDenoiser(nn.Module):
    """Replaces each image by a low-rank approximation of its patches.

    It is deterministic and differentiable, and has no trainable parameters. Exactly one of `ranks`,
    `energy` and `noise` is required. The last two select separate ranks for each image.

    Args:
        method: "tucker", "tt", "cp", "nn-tucker", "nn-cp", "svd" or "nmf".
        ranks: Tucker takes one rank for each mode (5 in the grid layout, 4 in the stack layout),
            tensor-train one fewer, and the other methods one. A rank above its maximum is capped.
        patch: The side length K of a patch, in pixels.
        stride: The distance between adjacent patches, in pixels. It is at most `patch`.
        padding: The number of reflected pixels on each side of the image.
        dilation: The distance between adjacent pixels of a patch.
        layout: The shape of one image's tensor: rows × columns × C × K × K for "grid", and
            patches × K × K × C for "stack". It has no effect on "svd" and "nmf".
        merge: The reduction over overlapping patches, "mean" or "max".
        energy: The fraction of each tensor's sum of squares to retain, from 0 to 1.
        noise: The standard deviation of the noise to remove, from 0 to 1.

    Raises:
        ValueError: If an argument is invalid, or the number of ranks does not match `method`.

    Reference:
        Bhattarai et al., "Robust Adversarial Defense by Tensor Factorization", ICMLA 2023.
    """

    def __init__(
        self,
        method: str = "tt",
        ranks: int | Iterable[int] | None = None,
        patch: int = 8,
        stride: int = 1,
        padding: int = 0,
        dilation: int = 1,
        layout: str = "grid",
        merge: str = "mean",
        *,
        energy: float | None = None,
        noise: float | str | None = None,
    ) -> None:
        super().__init__()
        self.method = parse_choice("method", method, METHODS)
        layout = parse_choice("layout", layout, LAYOUTS)
        if METHODS[self.method].uses_matrix:
            layout = "stack"  # Both layouts give the same matrix.
        self.patcher = Patcher(patch, stride, padding, dilation, layout)
        self.merge = parse_choice("merge", merge, MERGERS)
        if sum(value is not None for value in (ranks, energy, noise)) != 1:
            raise ValueError(
                "Specify exactly one of ranks, energy and noise, "
                f"not {ranks=}, {energy=} and {noise=}."
            )
        self.ranks = None if ranks is None else self._parse_ranks(ranks)
        self.energy = None if energy is None else parse_number("energy", energy, 0, 1)
        self.noise = None if noise is None else parse_number("noise", noise, 0, 1)

    def _parse_ranks(self, ranks: int | Iterable[int]) -> Ranks:
        values = ranks if isinstance(ranks, Iterable) and not isinstance(ranks, str) else [ranks]
        parsed_ranks = tuple(
            parse_integer(f"ranks[{index}]", rank) for index, rank in enumerate(values)
        )
        layout = self.patcher.layout
        expected_count = METHODS[self.method].format.count_ranks(5 if layout == "grid" else 4)
        if len(parsed_ranks) != expected_count:
            expected = f"{expected_count} ranks with {layout=}" if expected_count > 1 else "1 rank"
            raise ValueError(
                f"method={self.method!r} takes {expected}, "
                f"but ranks={parsed_ranks} has {len(parsed_ranks)}."
            )
        return parsed_ranks

    @property
    def settings(self) -> dict[str, Any]:
        """The configuration, as keyword arguments that construct an equal denoiser."""
        targets = {"ranks": self.ranks, "energy": self.energy, "noise": self.noise}
        target = {name: value for name, value in targets.items() if value is not None}
        return {"method": self.method, **target, **asdict(self.patcher), "merge": self.merge}

    @property
    def has_optimization_loop(self) -> bool:
        """Whether the method is iterative. Tucker, tensor-train and SVD have closed forms."""
        return METHODS[self.method].factorize_within_budget is None

    def extra_repr(self) -> str:
        """Format the configuration, without `padding` and `dilation` at their defaults."""
        omitted_defaults = {"padding": 0, "dilation": 1}
        return ", ".join(
            f"{name}={value!r}"
            for name, value in self.settings.items()
            if omitted_defaults.get(name) != value
        )

    def check_shape(self, image_shape: Sequence[int]) -> None:
        """Check that this denoiser can process images of a shape.

        Args:
            image_shape: The shape C × H × W.

        Raises:
            ValueError: If the image is smaller than a patch, a pixel is in no patch, or the tensor
                is too large.
        """
        check_patch_tensor(self.patcher, image_shape)

    def tensor_shape(self, image_shape: Sequence[int]) -> tuple[int, ...]:
        """Compute the shape of the tensor that is factorized for one image.

        Args:
            image_shape: The shape C × H × W.

        Returns:
            The shape that `layout` specifies, or patches × (K K C) for "svd" and "nmf".

        Raises:
            ValueError: If `check_shape` rejects `image_shape`.
        """
        self.check_shape(image_shape)
        shape = self.patcher.tensor_shape(*image_shape)
        return (shape[0], math.prod(shape[1:])) if METHODS[self.method].uses_matrix else shape

    def forward(self, x: Tensor) -> Tensor:
        """Denoise images.

        Args:
            x: The images, N × C × H × W in [0, 1].

        Returns:
            The denoised images in [0, 1], with the shape, dtype and device of `x`.
        """
        check_images(x)
        if x.is_mps:  # Apple's GPUs have neither float64 nor an eigensolver.
            return self.forward(x.cpu()).to(x.device)
        value_count = math.prod(self.tensor_shape(x.shape[1:]))
        if len(x) == 0:
            return x.clone()
        memory_factor = _ITERATIVE_MEMORY_FACTOR if METHODS[self.method].is_iterative else 1
        return map_chunks(self._denoise_chunk, x, value_count, memory_factor * value_count)

    def _denoise_chunk(self, x: Tensor) -> Tensor:
        """Denoise one chunk of validated images."""
        tensor, target = self._get_tensor_and_target(x)
        tensor = approximate(METHODS[self.method], tensor, target)
        patches = tensor.reshape(len(x), *self.patcher.tensor_shape(*x.shape[1:]))
        return self.patcher.merge(patches, (x.shape[2], x.shape[3]), self.merge).clamp(0, 1).to(x)

    def _get_tensor_and_target(self, x: Tensor) -> tuple[Tensor, Ranks | Tensor]:
        """Return the tensors, and either their ranks or the maximum squared error of each."""
        tensor = self.patcher.cut(x if x.dtype == torch.float64 else x.float())
        if METHODS[self.method].uses_matrix:
            tensor = tensor.flatten(2)
        if self.energy is not None:
            return tensor, (1 - self.energy) * compute_energy(tensor)
        if self.noise is not None:
            return tensor, tensor.new_full((len(x),), self.noise**2 * tensor[0].numel())
        assert self.ranks is not None
        return tensor, self.ranks

    @torch.no_grad()
    def inspect(self, image: Tensor) -> Inspection:
        """Factorize one image and describe the result.

        Args:
            image: The image in [0, 1], C × H × W or 1 × C × H × W.

        Returns:
            The factors, ranks, spectra, error and compression ratios.

        Raises:
            ValueError: If `image` is not exactly one valid image.
        """
        x = image.unsqueeze(0) if image.ndim == 3 else image
        check_images(x)
        if len(x) != 1:
            raise ValueError(f"image must be a single image, not a batch of {len(x)}.")
        method, shape = METHODS[self.method], self.tensor_shape(x.shape[1:])
        tensor, target = self._get_tensor_and_target(x)
        (group,) = factorize_in_groups(method, tensor, target)
        ranks = tuple(group.ranks[0].tolist())

        tensorly_tensor = method.format.to_tensorly(group.decomposition, shape, ranks)
        factor_value_count = sum(math.prod(factor.shape) for factor in tensorly_tensor.factors)
        if hasattr(tensorly_tensor, "core"):
            factor_value_count += math.prod(tensorly_tensor.core.shape)

        mode_count = len(shape)
        if method.format.count_ranks(mode_count) == mode_count - 1:
            # A tensor-train or a matrix has one rank between each two adjacent modes.
            row_counts = [math.prod(shape[:mode]) for mode in range(1, mode_count)]
            unfoldings = [tensor.reshape(row_count, -1) for row_count in row_counts]
        else:
            unfoldings = [unfold(tensor, mode)[0] for mode in range(mode_count)]

        error = (method.format.reconstruct_tensor(group.decomposition, shape) - tensor).norm()
        return Inspection(
            factors=tensorly_tensor,
            ranks=ranks,
            spectra=[torch.linalg.svdvals(unfolding) for unfolding in unfoldings],
            relative_error=float(error / tensor.norm().clamp_min(1e-30)),
            compression_ratio=tensor.numel() / factor_value_count,
            image_compression_ratio=x.numel() / factor_value_count,
        )
