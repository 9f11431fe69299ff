"""The public function that fine-tunes a classifier."""

from collections.abc import Sequence

from torch import nn

from advt_lib.core.state import get_device_and_dtype
from advt_lib.core.validation import check_module
from advt_lib.data import Split
from advt_lib.execution import StorePath, run_plan
from advt_lib.extensions.fine_tuning.candidates import get_rank_candidates
from advt_lib.extensions.fine_tuning.plans import DEFAULT_RECIPE, plan_fine_tuning
from advt_lib.threat import Threat
from advt_lib.training import Recipe, TrainedClassifier


def fine_tune(
    classifier: nn.Module,
    train: Split,
    val: Split,
    denoiser: nn.Module | list[nn.Module | None] | None,
    threat: Threat | None = None,
    recipe: Recipe | None = None,
    *,
    attacker: str = "transfer",
    transfer: nn.Module | None = None,
    noise: float = 0.0,
    store: StorePath | None = None,
) -> TrainedClassifier:
    """Train a copy of a classifier on denoised images, on the classifier's device.

    Args:
        classifier: A module from images to logits. It is not modified.
        train: The training images.
        val: The validation images, which choose the denoiser and the epoch.
        denoiser: One denoiser, None, or a list of candidates.
        threat: If given, each candidate gets a pilot run, and the one with the highest mean of
            clean and adversarial accuracy gets the full run. A single tensor denoiser competes
            with its variants of lower ranks.
        recipe: The hyperparameters. Those of the network are not used.
        attacker: The attacker of that choice. See `Objective`.
        transfer: The classifier of the transfer attackers. The default is `classifier`.
        noise: The standard deviation of Gaussian noise before the denoiser, as `certify` adds it.
            It turns on stability training (Li et al., 2019), with two copies of each image.
        store: A directory for checkpoints and results, so that an interrupted call resumes.

    Returns:
        The fine-tuned classifier, its denoiser, and the candidates' scores as `pilots`.
    """
    check_module("classifier", classifier)
    candidates: Sequence[nn.Module | None]
    if isinstance(denoiser, list | tuple):
        candidates = denoiser
    else:
        candidates = (
            [denoiser] if threat is None or denoiser is None else get_rank_candidates(denoiser)
        )
    recipe, device = recipe or DEFAULT_RECIPE, str(get_device_and_dtype(classifier)[0])
    plan = plan_fine_tuning(
        classifier, train, val, candidates, threat, recipe, noise, device, attacker, transfer
    )
    return run_plan(plan, store)
