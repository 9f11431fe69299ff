"""The model zoos of timm and torchvision, with names "timm/<model>" and "torchvision/<model>"."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from advt_lib.core.validation import parse_choice


def parse_model_name(name: str) -> str:
    """Convert the name of a zoo's model to its canonical spelling.

    Args:
        name: "<zoo>/<architecture>", optionally followed by ".<weights tag>".

    Returns:
        The name with the architecture as the zoo spells it. The tag is not validated.

    Raises:
        ValueError: If the zoo has no such architecture.
    """
    zoo, model_name = name.split("/")
    if zoo == "timm":
        import timm

        architectures = timm.list_models()
    else:
        import torchvision

        architectures = torchvision.models.list_models(torchvision.models)
    architecture, dot, tag = model_name.partition(".")
    # A zoo has hundreds of architectures, too many for an error message.
    architecture = parse_choice(f"{zoo} model", architecture, architectures, list_choices=False)
    return f"{zoo}/{architecture}{dot}{tag}"


def build_untrained_model(name: str, n_classes: int) -> nn.Module:
    """Build a zoo's model with random weights.

    Args:
        name: A name that `parse_model_name` returned.
        n_classes: The number of outputs.

    Returns:
        A module from normalized images, N × 3 × H × W, to logits, N × `n_classes`.
    """
    zoo, model_name = name.split("/")
    if zoo == "timm":
        import timm

        return timm.create_model(model_name, num_classes=n_classes)
    import torchvision

    return torchvision.models.get_model(model_name.partition(".")[0], num_classes=n_classes)


def load_pretrained_weights(
    name: str, download: bool
) -> tuple[dict[str, Tensor], Sequence[float], Sequence[float]]:
    """Load a model's pretrained weights and the input normalization that they expect.

    Args:
        name: A name that `parse_model_name` returned.
        download: If False, only look up the normalization, which needs no network access.

    Returns:
        The state dict, which is empty unless `download`, and the mean and the standard deviation
        of each channel.

    Raises:
        ValueError: If the weights tag is unknown, or the download fails.
    """
    zoo, model_name = name.split("/")
    try:
        if zoo == "timm":
            import timm

            config: Any = timm.get_pretrained_cfg(model_name, allow_unregistered=False)
            state = timm.create_model(model_name, pretrained=True).state_dict() if download else {}
            return state, config.mean, config.std
        import torchvision

        architecture, _, tag = model_name.partition(".")
        weights = torchvision.models.get_model_weights(architecture)[tag or "DEFAULT"]
        state = dict(weights.get_state_dict(check_hash=True)) if download else {}
        return state, weights.transforms().mean, weights.transforms().std
    except (OSError, RuntimeError, KeyError) as error:
        raise ValueError(
            f"The pretrained weights of {name} are unknown or could not be downloaded ({error}). "
            "Without network access, pass the path of a weights file as weights."
        ) from None
