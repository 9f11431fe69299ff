"""The validated arguments of an evaluation."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import singledispatch
from typing import Any

from torch import Tensor, nn

from advt_lib.attacks.budget import AttackBudget
from advt_lib.attacks.registry import ATTACKS
from advt_lib.attacks.stages import Attack
from advt_lib.attacks.validation import check_attack_inputs, check_attacked_images
from advt_lib.attacks.victim import prepare_for_attack
from advt_lib.core.validation import check_module, parse_choice, parse_integer
from advt_lib.denoisers import get_denoiser_name
from advt_lib.evaluation.attackers import is_reserved_name
from advt_lib.evaluation.backward_passes import SurrogateBackward
from advt_lib.evaluation.defended import DefendedModel, has_gradient
from advt_lib.threat import Threat

MODES = ("full", "quick")
type Denoisers = nn.Module | Mapping[str, nn.Module] | None


@dataclass
class EvaluationConfig:
    """The arguments of `advt.evaluate`, which describes them, except for the denoisers.

    Attributes:
        class_count: The classifier's number of classes.
        white_box_count: The number of images that the white-box attacker gets.
        autoattack: The name of AutoAttack in `mode`.
        resolved_budget: The budget with the defaults of `mode`.
        unaware_attack: The name of the unaware attacker's attack.
    """

    classifier: nn.Module
    x: Tensor
    y: Tensor
    threat: Threat
    seed: int = 0
    mode: str = "full"
    transfer: Any = None
    attack: str | Tensor | None = None
    extra: Mapping[str, Attack | Tensor] = field(default_factory=dict)
    batch_size: int | None = None
    n_white_box: int | None = None
    surrogate: Denoisers = None
    budget: AttackBudget | None = None

    def __post_init__(self) -> None:
        self.class_count = check_attack_inputs(self.classifier, self.x, self.y, self.threat)
        if len(self.x) == 0:
            raise ValueError("x holds no images to evaluate on.")
        limit = len(self.x) if self.n_white_box is None else self.n_white_box
        self.white_box_count = min(len(self.x), parse_integer("n_white_box", limit))
        self.mode = parse_choice("mode", self.mode, MODES)
        self.autoattack = "autoattack" if self.mode == "full" else "autoattack-quick"
        if isinstance(self.attack, Tensor):
            check_attacked_images("attack", self.x, self.attack, self.threat)
            self.unaware_attack = "given images"
        else:
            self.unaware_attack = parse_choice("attack", self.attack or self.autoattack, ATTACKS)
        if not isinstance(self.budget, AttackBudget | None):
            raise TypeError(f"budget must be an AttackBudget, not {self.budget!r}.")
        self.resolved_budget = (self.budget or AttackBudget()).resolve(self.mode)
        if not isinstance(self.extra, Mapping):
            raise TypeError('extra must map names to attacks, as in {"mine": attack}.')
        for name, attack in self.extra.items():
            if is_reserved_name(name):
                raise ValueError(f"The name {name!r} is reserved, and cannot be a key of extra.")
            if not callable(attack):
                check_attacked_images(name, self.x, attack, self.threat)

    def parse_denoisers(self, denoiser: Denoisers) -> dict[str, nn.Module | None]:
        """Validate `denoiser`, and return its modules by name, after None under "none"."""
        if denoiser is None:
            denoiser = {}
        elif not isinstance(denoiser, Mapping):
            denoiser = {get_denoiser_name(denoiser): denoiser}
        for name, module in denoiser.items():
            check_module("denoiser", module)
            if name == "none":
                raise ValueError('The name "none" is reserved for the classifier alone.')
            model = DefendedModel(self.classifier, module)
            check_attack_inputs(model, self.x[:1], self.y[:1], self.threat)
        return {"none": None, **denoiser}

    def parse_surrogates(
        self, denoisers: Mapping[str, nn.Module | None]
    ) -> Mapping[str, nn.Module]:
        """Validate `surrogate` against the result of `parse_denoisers`, and return it by name."""
        names = [name for name, denoiser in denoisers.items() if denoiser is not None]
        if self.surrogate is None:
            return {}
        if not isinstance(self.surrogate, Mapping) and len(names) != 1:
            raise ValueError(
                f"One surrogate needs exactly one denoiser, not {len(names)}. "
                "Give surrogates by the names of their denoisers."
            )
        surrogates = (
            self.surrogate if isinstance(self.surrogate, Mapping) else {names[0]: self.surrogate}
        )
        for name, surrogate in surrogates.items():
            check_module("surrogate", surrogate)
            if (denoiser := denoisers.get(name)) is None:
                raise ValueError(f"surrogate has the key {name!r}, but the denoisers are {names}.")
            with prepare_for_attack(
                nn.Sequential(SurrogateBackward(denoiser, surrogate), self.classifier), 0
            ) as victim:
                if not has_gradient(victim, victim.copy_batch(self.x, self.y)[0]):
                    raise ValueError(f"The surrogate of {name!r} gives no gradient.")
        return surrogates

    def can_skip_autoattack(self, denoiser: nn.Module | None) -> bool:
        """Return whether the unaware attacker's images are AutoAttack's result on this model.

        That requires `denoiser` to be None.
        """
        return denoiser is None and self.unaware_attack in ("autoattack", self.autoattack)


@singledispatch
def get_transfer_classifier(source: Any) -> nn.Module:
    """Return the classifier of the argument `transfer`, `source`. Extensions add other types."""
    return source
