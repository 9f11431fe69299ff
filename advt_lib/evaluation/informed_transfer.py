"""The informed-transfer attacker, who knows the denoiser but has only another classifier."""

from torch import Tensor, nn

from advt_lib.attacks.batch import match_dtype
from advt_lib.attacks.momentum import run_di_fgsm, run_mi_fgsm
from advt_lib.attacks.victim import is_randomized
from advt_lib.evaluation.backward_passes import find_backward_passes, prepare_defense
from advt_lib.threat import Threat

_EOT_SAMPLES = 4  # the momentum averages over draws too


def attack_through_denoiser(
    transfer_classifier: nn.Module,
    denoiser: nn.Module,
    x: Tensor,
    y: Tensor,
    threat: Threat,
    seed: int,
    surrogate: nn.Module | None = None,
) -> dict[str, Tensor]:
    """Attack the attacker's own classifier behind the real denoiser, with the best backward pass.

    Args:
        transfer_classifier: The attacker's classifier.
        denoiser, x, y, threat, seed, surrogate: See `evaluate_batch`.

    Returns:
        The images of the momentum attack without and with input diversity, by the name of the set.
    """
    with prepare_defense(transfer_classifier, denoiser, surrogate, seed) as victim:
        images, labels = victim.copy_batch(x, y)
        passes = find_backward_passes(transfer_classifier, denoiser, images, threat, surrogate)
        model = passes[0].model if passes else victim
        eot_samples = _EOT_SAMPLES if is_randomized(victim, images) else 1
        return {
            f"informed-transfer {name}": match_dtype(
                x,
                attack(model, images, labels, threat, eot_samples=eot_samples)
                if passes
                else images,
            )
            for name, attack in (("mi-fgsm", run_mi_fgsm), ("di-fgsm", run_di_fgsm))
        }
