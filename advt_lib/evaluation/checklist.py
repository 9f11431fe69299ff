"""The checklist of Carlini et al., "On Evaluating Adversarial Robustness" (2019), for a result."""

from typing import TYPE_CHECKING

from advt_lib.evaluation.backward_passes import EXACT
from advt_lib.evaluation.gradient_masking import get_checks

if TYPE_CHECKING:
    from advt_lib.evaluation.results import DenoiserResult

type Item = tuple[str, str, str]  # the item, its status, and the evidence or the remaining work

_CHECK_NAMES = (
    "white-box beats black-box",
    "many steps beat one",
    "an unbounded attack succeeds",
    "the attack has converged",
)


def create_checklist(result: DenoiserResult, user_attacks: list[str]) -> list[Item]:
    """Mark each item as "done", "failed", "not run", "not needed" or "left to you".

    Args:
        result: The evaluation of one denoiser.
        user_attacks: The names of the attacks and the images that the user added.

    Returns:
        The items.
    """
    white_box = result.attack_results.get(("white-box", "all"))
    attacks_run = white_box.attacks_run if white_box else ""

    def mark_attack(item: str, name: str, remedy: str) -> Item:
        if name in attacks_run:
            return item, "done", f"{name} ran on every image that was still correct."
        if any(name in entry.name for entry in result.log):
            return item, "not needed", "Earlier attacks had broken every image."
        return item, "not run", remedy

    needs_gradient = "It requires a backward pass with a gradient."
    needs_full_mode = 'It requires mode="full"'
    has_transfer = ("transfer", "all") in result.attack_results
    items = [
        mark_attack("gradient attack on the whole defense", "margin-pgd", needs_gradient),
        mark_attack("standard AutoAttack", "fab-t", f"{needs_full_mode} and a gradient."),
        mark_attack("score-based attack", "square", "It requires the white-box attacker."),
        mark_attack(
            "decision-based attack",
            "hop-skip-jump",
            f"{needs_full_mode} and a deterministic model.",
        ),
        (
            "transfer attack",
            *(("done", "See its row.") if has_transfer else ("not run", "Pass transfer=.")),
        ),
    ]
    if result.is_randomized:
        items.append(mark_attack("expectation over randomness", "margin-pgd eot", needs_gradient))
    else:
        items.append(("expectation over randomness", "not needed", "The model is deterministic."))
    checks = {check.name: check for check in get_checks(result.masking)} if result.masking else {}
    for name in _CHECK_NAMES:
        if check := checks.get(name):
            items.append((name, "done" if check.passed else "failed", check.evidence))
        else:
            items.append((name, "not run", "It needs a gradient and a correctly classified image."))
    adaptive = "Write one for this defense, and pass it in extra=."
    if result.backward_passes[:1] != [EXACT]:
        adaptive += " Pass a differentiable approximation as surrogate=."
    if user_attacks:
        items.append(("adaptive attack", "done", f"Yours: {', '.join(user_attacks)}."))
    else:
        items.append(("adaptive attack", "left to you", adaptive))
    return [
        *items,
        ("accuracy against eps", "left to you", "Call advt.against_eps."),
        (
            "other norms, and a statement of the threat model",
            "left to you",
            "Only this threat was tested.",
        ),
    ]
