"""Context managers that restore the state of the caller's models and random generators."""

import itertools
import random
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import numpy as np
import torch
from torch import nn


@contextmanager
def fork_rng(seed: int) -> Iterator[None]:
    """Seed the global random generators in a `with` block, and restore their states on exit.

    The generators of torch, NumPy and Python are all seeded, since a model may use any of them.

    Args:
        seed: The seed of all three generators.
    """
    python_state, numpy_state = random.getstate(), np.random.get_state()  # noqa: NPY002
    device_type = "mps" if torch.mps.is_available() else "cuda"
    devices = range(getattr(torch, device_type).device_count())
    try:
        with torch.random.fork_rng(devices, device_type=device_type):
            random.seed(seed)
            np.random.seed(seed % 2**32)  # noqa: NPY002
            torch.manual_seed(seed)
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)  # noqa: NPY002


@contextmanager
def freeze_model(model: nn.Module) -> Iterator[None]:
    """Use eval mode, full precision and no parameter gradients in a `with` block.

    Args:
        model: The model. Its training modes and `requires_grad` flags are restored on exit.
    """
    training_modes = {module: module.training for module in model.modules()}
    trainable_parameters = [p for p in model.parameters() if p.requires_grad]
    device, _ = get_device_and_dtype(model)
    # By default cuDNN uses TF32, whose 10-bit mantissa would invalidate adversarial examples that
    # barely cross the decision boundary.
    cudnn = torch.backends.cudnn
    full_precision = (
        cudnn.flags(cudnn.enabled, deterministic=True, allow_tf32=False)
        if device.type == "cuda"
        else nullcontext()
    )
    try:
        model.eval()
        for parameter in trainable_parameters:
            parameter.requires_grad_(False)
        with torch.autocast(device.type, enabled=False), full_precision:
            yield
    finally:
        # train() is recursive, and parents precede children, so a child's own mode is set last.
        for module, is_training in training_modes.items():
            module.train(is_training)
        for parameter in trainable_parameters:
            parameter.requires_grad_(True)


def get_device_and_dtype(model: nn.Module) -> tuple[torch.device, torch.dtype]:
    """Return the device and dtype that a model expects of its input.

    Args:
        model: Any module.

    Returns:
        Those of its first floating-point parameter or buffer, or the CPU and float32 if it has
        none.
    """
    for tensor in itertools.chain(model.parameters(), model.buffers()):
        if tensor.is_floating_point():
            return tensor.device, tensor.dtype
    return torch.device("cpu"), torch.float32
