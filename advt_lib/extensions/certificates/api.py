"""The public functions of randomized smoothing."""

from collections.abc import Sequence

from torch import Tensor, nn

from advt_lib.attacks.validation import check_model_inputs
from advt_lib.core.validation import parse_integer, parse_number
from advt_lib.execution import StorePath, run_plan
from advt_lib.extensions.certificates.plans import SmoothingSearch, plan_certificates
from advt_lib.extensions.certificates.result import Certificates, Smoothing
from advt_lib.extensions.certificates.selection import (
    Candidates,
    CertificationTarget,
    get_candidates,
)


def certify(
    classifier: nn.Module,
    x: Tensor,
    y: Tensor,
    sigma: float,
    denoiser: nn.Module | None = None,
    seed: int = 0,
    *,
    samples: int = 1000,
    alpha: float = 0.001,
    selection: int | None = None,
    store: StorePath | None = None,
    ray: bool | str = False,
) -> Certificates:
    """Certify an L2 radius for each image, or abstain (Cohen et al., 2019).

    The certificate is about the smoothed classifier: the most likely class of
    `classifier(denoiser(clamp(x + noise)))` under Gaussian noise.

    Args:
        classifier: A module from images to logits.
        x: Images, N × C × H × W floats in [0, 1].
        y: Their N labels.
        sigma: The standard deviation of the noise.
        denoiser: A module from images to images, or None.
        seed: The seed of the noise.
        samples: The draws that bound the class's probability. More can certify larger radii.
        alpha: The maximum probability of a false certificate, for each image.
        selection: The separate draws that select the class: by default min(64, samples).
        store, ray: See `advt.evaluate`.

    Returns:
        Each image's class and radius.
    """
    plan = plan_certificates(classifier, x, y, sigma, denoiser, seed, samples, alpha, selection)
    return run_plan(plan, store, ray, classifier)


def tune_smoothing(
    classifier: nn.Module,
    x: Tensor,
    y: Tensor,
    radius: float,
    denoisers: Candidates = "tensor",
    seed: int = 0,
    *,
    sigmas: Sequence[float] | None = None,
    samples: int = 1000,
    alpha: float = 0.001,
    store: StorePath | None = None,
    ray: bool | str = False,
) -> Smoothing:
    """Choose the noise level and the denoiser that maximize the certified accuracy at a radius.

    Args:
        classifier: A module from images to logits.
        x: Validation images, N × C × H × W floats in [0, 1]. Never pass test images.
        y: Their N labels.
        radius: The L2 radius to certify.
        denoisers: "tensor", a baseline's name such as "blur", a module, a list, or None for none.
        seed: The seed of the noise.
        sigmas: The noise levels to try. The default is 0.5, 0.7 and 1 times the radius.
        samples, alpha: Those that `certify` will get.
        store, ray: See `advt.evaluate`.

    Returns:
        The chosen `sigma` and `denoiser`, and the table of the finalists.
    """
    check_model_inputs(classifier, x, y)
    if len(x) == 0 or not len(get_candidates(denoisers, 0)):
        raise ValueError("x and denoisers must not be empty.")
    target = CertificationTarget(
        parse_number("radius", radius),
        parse_integer("samples", samples),
        parse_number("alpha", alpha),
        sigmas,
    )
    search = SmoothingSearch(target, x, y, parse_integer("seed", seed, 0))
    return run_plan(search.plan_frozen(classifier, denoisers), store, ray, classifier)
