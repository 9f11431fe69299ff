"""A reference implementation of the tensor denoiser, which calls TensorLy once for each image.

It shares no code with AdvT's. The benchmarks compare speed with it, and the tests compare results.
"""

import warnings

import tensorly as tl
import torch
from tensorly import decomposition
from torch.nn import functional as F


def approximate_with_tensorly(method, tensor, ranks):
    """Compute a low-rank approximation with TensorLy's default stopping criterion.

    Args:
        method: The `method` of a `TensorDenoiser`.
        tensor: One tensor in TensorLy's current backend, without a batch axis.
        ranks: The `ranks` of a `TensorDenoiser`.

    Returns:
        The approximation, in the shape of `tensor`.
    """
    if method == "tt":
        return tl.tt_to_tensor(decomposition.tensor_train(tensor, [1, *ranks, 1]))
    if method == "svd":
        left, singular_values, right = tl.truncated_svd(tensor, ranks[0])
        return tl.dot(left * singular_values, right)
    if method in ("tucker", "nn-tucker"):
        factorize = (
            decomposition.tucker if method == "tucker" else decomposition.non_negative_tucker
        )
        return tl.tucker_to_tensor(factorize(tensor, list(ranks), random_state=0))
    factorize = decomposition.parafac if method == "cp" else decomposition.non_negative_parafac
    return tl.cp_to_tensor(factorize(tensor, ranks[0], random_state=0))


def denoise(x, configuration, backend="numpy"):
    """Denoise images as a `TensorDenoiser` with fixed ranks does.

    Args:
        x: The images, N × C × H × W in [0, 1].
        configuration: The `settings` property of the denoiser.
        backend: TensorLy's backend, "numpy" or "pytorch".

    Returns:
        The denoised images, N × C × H × W, and the Frobenius error of each image's tensor.
    """
    method, ranks, layout = (configuration[name] for name in ("method", "ranks", "layout"))
    patch, stride = configuration["patch"], configuration["stride"]
    padding, dilation = configuration["padding"], configuration["dilation"]
    image_count, channel_count, height, width = x.shape

    # Cut the images into patches.
    span = dilation * (patch - 1) + 1
    bottom, right = (padding + (span - size - 2 * padding) % stride for size in (height, width))
    x = F.pad(x, [padding, right, padding, bottom], mode="reflect")
    geometry = {"kernel_size": patch, "dilation": dilation, "stride": stride}
    row_count = (x.shape[2] - span) // stride + 1
    patches = F.unfold(x, **geometry).view(image_count, channel_count, patch, patch, row_count, -1)

    # Approximate the tensor of each image.
    denoised_patches, errors = torch.empty_like(patches), []
    axis_order = (3, 4, 0, 1, 2) if layout == "grid" else (3, 4, 1, 2, 0)
    with tl.backend_context(backend), warnings.catch_warnings(action="ignore"):
        for image_patches, output in zip(patches, denoised_patches):
            tensor = image_patches.permute(axis_order).contiguous()
            if layout == "stack":
                tensor = tensor.flatten(0, 1)
            if method in ("svd", "nmf"):
                tensor = tensor.flatten(1)
            array = tensor.numpy() if backend == "numpy" else tensor
            approximation = torch.as_tensor(approximate_with_tensorly(method, array, ranks))
            errors.append(float((approximation - tensor).norm()))
            destination = output.permute(axis_order)
            destination.copy_(approximation.reshape(destination.shape))

    # Merge the patches.
    columns = denoised_patches.view(image_count, channel_count * patch**2, -1)
    if configuration["merge"] == "mean":
        overlap_counts = F.fold(torch.ones_like(columns[:1]), x.shape[2:], **geometry)
        merged = F.fold(columns, x.shape[2:], **geometry) / overlap_counts
    else:
        pixel_indices = torch.arange(x[0].numel(), dtype=torch.float64, device=x.device)
        index = F.unfold(pixel_indices.view_as(x[:1]), **geometry).long()
        index = index.view(1, -1).expand(image_count, -1)
        merged = torch.zeros_like(x).flatten(1).scatter_reduce(1, index, columns.flatten(1), "amax")
    merged = merged.view(x.shape)[..., padding : padding + height, padding : padding + width]
    return merged.clamp(0, 1), torch.tensor(errors)
