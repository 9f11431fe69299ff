"""The denoisers among which fine-tuning chooses."""

from torch import nn

from advt_lib.denoisers import TensorDenoiser


def get_rank_candidates(denoiser: nn.Module) -> list[nn.Module]:
    """List `denoiser` and, if it has fixed ranks, its distinct variants with ¾, ½ and ⅓ of them.

    No rank is lowered below 3, which preserves colour.
    """
    if not isinstance(denoiser, TensorDenoiser) or denoiser.ranks is None:
        return [denoiser]
    candidates: dict[str, nn.Module] = {repr(denoiser): denoiser}
    for factor in (3 / 4, 1 / 2, 1 / 3):
        ranks = [max(min(rank, 3), round(factor * rank)) for rank in denoiser.ranks]
        configuration = {**denoiser.settings, "ranks": ranks}
        candidate = TensorDenoiser(**configuration)
        candidates[repr(candidate)] = candidate
    return list(candidates.values())
