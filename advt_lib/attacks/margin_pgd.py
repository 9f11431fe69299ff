"""PGD on the logit margin, with a schedule that spends its steps where they can still succeed.

The loss is that of Carlini and Wagner (2017), the targeted runs follow Gowal et al. (2019), and the
schedule is successive halving over pairs of an image and a target class.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from advt_lib.core.images import get_batch_size
from advt_lib.threat import Threat

UNTARGETED = -1
_MAX_TARGETS, _KEPT_TARGETS, _SCREENING_STEPS = 9, 3, 3
_CONFIDENT_Z_SCORE = 4  # a randomized model counts as broken this many deviations below margin 0


def compute_margins(logits: Tensor, y: Tensor, targets: Tensor | None = None) -> Tensor:
    """Compute how far each image is from a misclassification.

    Args:
        logits: N × classes.
        y: The N labels.
        targets: N class indices, or `UNTARGETED` for the most likely wrong class.

    Returns:
        The label's logit minus the target's. It is negative if the target wins.
    """
    rivals = logits.detach().scatter(1, y[:, None], -torch.inf).argmax(1)
    if targets is not None:
        rivals = torch.where(targets == UNTARGETED, rivals, targets)
    return (logits.gather(1, y[:, None]) - logits.gather(1, rivals[:, None]))[:, 0]


@dataclass(frozen=True)
class Descent:
    """The result of `descend_margin`.

    Args:
        images: The best iterate of each image, N × C × H × W.
        margins: Its margin to the target.
        is_broken: N flags: whether it is misclassified.
    """

    images: Tensor
    margins: Tensor
    is_broken: Tensor


def descend_margin(
    model: nn.Module,
    x: Tensor,
    y: Tensor,
    threat: Threat,
    steps: int,
    targets: Tensor | None = None,
    start: Tensor | None = None,
    eot_samples: int = 1,
) -> Descent:
    """Run PGD with momentum and a cosine step size. Each image stops once it is misclassified.

    Args:
        model: A module from images to logits.
        x: Clean images, N × C × H × W.
        y: Their N labels.
        threat: The threat model.
        steps: The maximum number of gradient steps.
        targets: See `compute_margins`. The default is untargeted.
        start: The first iterate. The default is `x`.
        eot_samples: If above 1, the model is randomized, and each gradient averages this many
            draws (Athalye et al., 2018). The last iterate is then returned, not the best.

    Returns:
        The best iterates.
    """
    targets = torch.full_like(y, UNTARGETED) if targets is None else targets
    iterate, velocity = (x if start is None else start).clone(), torch.zeros_like(x)
    best = Descent(iterate.clone(), x.new_full(y.shape, torch.inf), torch.zeros_like(y).bool())
    # A short run needs larger steps to cross the threat, and has no time to build up momentum.
    max_step = threat.eps * min(2, max(0.5, 4 / math.sqrt(steps)))
    momentum = min(0.8, steps / 25)
    active = torch.arange(len(x), device=x.device)
    for step in range(steps + 1):
        is_last = step == steps
        margins, is_broken, gradient = _evaluate_iterate(
            model, iterate[active], y[active], targets[active], eot_samples, not is_last
        )
        is_better = (margins < best.margins[active]) | is_broken | (eot_samples > 1)
        rows = active[is_better]
        best.images[rows], best.margins[rows] = iterate[rows], margins[is_better]
        best.is_broken[active] = is_broken
        active, gradient = active[~is_broken], gradient[~is_broken]
        if is_last or not len(active):
            break
        current = iterate[active]
        # A pixel at a bound of [0, 1] cannot move outward, so it gets no part of an L2 step.
        gradient = gradient * torch.where(gradient > 0, current > 0, current < 1)
        velocity[active] = direction = momentum * velocity[active] - _normalize(gradient)
        direction = direction.sign() if threat.norm == "Linf" else _normalize(direction)
        step_size = max_step * (1 + math.cos(math.pi * step / steps)) / 2
        iterate[active] = threat.project(x[active], current + step_size * direction)
    return best


def _normalize(directions: Tensor) -> Tensor:
    flat = directions.flatten(1)
    # Scale first: the squares of a saturated model's gradient underflow.
    return F.normalize(flat / flat.abs().amax(1, keepdim=True).clamp_min(1e-38)).view_as(directions)


def _evaluate_iterate(
    model: nn.Module, images: Tensor, y: Tensor, targets: Tensor, draws: int, needs_gradient: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the mean margins to the targets, which images are broken, and the gradient."""
    leaf, gradient = images.requires_grad_(needs_gradient), torch.zeros_like(images)
    target_margins, margins = [], []
    for _ in range(draws):
        with torch.set_grad_enabled(needs_gradient):
            logits = model(leaf)
            loss = compute_margins(logits, y, targets)
            if needs_gradient:
                gradient += torch.autograd.grad(loss.sum(), leaf)[0]
        logits = logits.detach()
        target_margins.append(loss.detach())
        # The tolerance keeps a misclassification from vanishing by rounding in another batch.
        margins.append(compute_margins(logits, y) + 1e-5 * logits.abs().amax(1))
    stacked = torch.stack(margins)
    upper_bound = stacked.mean(0) + _CONFIDENT_Z_SCORE * stacked.std(0, correction=0)
    return torch.stack(target_margins).mean(0), upper_bound < 0, gradient


class _Candidates:
    """The pairs of an image and a target that are still attacked, and each image's result."""

    def __init__(self, model: nn.Module, x: Tensor, y: Tensor, threat: Threat) -> None:
        self._model, self._x, self._y, self._threat = model, x, y, threat
        self.images, self.is_broken = x.clone(), torch.zeros_like(y).bool()

    def descend(
        self, indices: Tensor, targets: Tensor, steps: int, start: Tensor | None = None
    ) -> Descent:
        """Run `descend_margin` on the images at `indices`, and record those that it breaks."""
        start = self._x[indices] if start is None else start
        result = Descent(start.clone(), start.new_zeros(len(indices)), self.is_broken[indices])
        for rows in torch.arange(len(indices), device=indices.device).split(get_batch_size(start)):
            rows = rows[~self.is_broken[indices[rows]]]
            if len(rows):
                x, y = self._x[indices[rows]], self._y[indices[rows]]
                batch = descend_margin(
                    self._model, x, y, self._threat, steps, targets[rows], start[rows]
                )
                result.images[rows], result.margins[rows] = batch.images, batch.margins
                # One image may have several adversarial rows, and must get a single one whole.
                for row in rows[batch.is_broken].tolist():
                    self.images[indices[row]], self.is_broken[indices[row]] = (
                        result.images[row],
                        True,
                    )
        return Descent(result.images, result.margins, self.is_broken[indices])


def run_margin_pgd(
    model: nn.Module,
    x: Tensor,
    y: Tensor,
    threat: Threat,
    *,
    steps: int = 60,
    restarts: int = 1,
    prune: bool = True,
) -> Tensor:
    """Attack a deterministic model with runs of growing length.

    An untargeted run and a few steps toward each of nine classes find the nearest targets. A pair
    of an image and a target gets a longer run only if its margin is small compared with how much
    the previous run lowered it.

    Args:
        model: A module from images to logits.
        x: Clean images, N × C × H × W.
        y: Their N labels.
        threat: The threat model.
        steps: The steps of the longest runs.
        restarts: The number of longest runs for each pair. All but the first start at random.
        prune: If False, every image that is not broken gets the longest untargeted runs.

    Returns:
        Adversarial images where the attack succeeded, and the clean images elsewhere.
    """
    candidates, indices = _Candidates(model, x, y, threat), torch.arange(len(x), device=x.device)
    with torch.no_grad():
        logits = model(x)
    untargeted = torch.full_like(y, UNTARGETED)
    first = candidates.descend(indices, untargeted, math.ceil(steps / 6))

    # Screen the targets. Rows are ordered by target rank, and within one rank by image.
    target_count = min(_MAX_TARGETS, logits.shape[1] - 1)
    ranked = logits.scatter(1, y[:, None], -torch.inf).topk(target_count).indices.T
    screened = candidates.descend(indices.repeat(target_count), ranked.flatten(), _SCREENING_STEPS)
    nearest = screened.margins.view(target_count, -1).argsort(0)[:_KEPT_TARGETS]
    rows = (nearest * len(x) + indices).flatten()

    indices = torch.cat([indices, rows % len(x)])
    targets = torch.cat([untargeted, ranked.flatten()[rows]])
    images = torch.cat([first.images, screened.images[rows]])
    margins = torch.cat([first.margins, screened.margins[rows]])
    clean_margins = previous_margins = compute_margins(logits[indices], y[indices], targets)
    is_protected = (targets == UNTARGETED) & (not prune)
    for run_steps, extrapolation in ((math.ceil(steps / 3), 0.6), (steps, 3.0)):
        expected_gain = extrapolation * (previous_margins - margins).clamp_min(0)
        expected_gain += 0.02 * (clean_margins - margins)
        is_kept = ((margins < expected_gain) | is_protected) & ~candidates.is_broken[indices]
        indices, targets, is_protected = indices[is_kept], targets[is_kept], is_protected[is_kept]
        clean_margins, previous_margins = clean_margins[is_kept], margins[is_kept]
        result = candidates.descend(indices, targets, run_steps, images[is_kept])
        images, margins = result.images, result.margins
    for _ in range(restarts - 1):
        start = threat.step_to_boundary(x[indices], torch.randn_like(x[indices]))
        candidates.descend(indices, targets, steps, start)
    return candidates.images


def run_eot_margin_pgd(
    model: nn.Module,
    x: Tensor,
    y: Tensor,
    threat: Threat,
    *,
    steps: int,
    eot_samples: int,
    target_rank: int = 0,
) -> Tensor:
    """Attack a randomized model by expectation over transformation (Athalye et al., 2018).

    Args:
        model, x, y, threat, steps, eot_samples: See `descend_margin`.
        target_rank: 0 for an untargeted run, or k to target the k-th most likely wrong class.

    Returns:
        The last iterates.
    """
    targets = None
    if target_rank:
        with torch.no_grad():
            logits = torch.stack([model(x) for _ in range(eot_samples)]).mean(0)
        ranked = logits.scatter(1, y[:, None], -torch.inf).argsort(1, descending=True)
        targets = ranked[:, (target_rank - 1) % (logits.shape[1] - 1)]
    return descend_margin(
        model, x, y, threat, steps, targets, eot_samples=max(2, eot_samples)
    ).images
