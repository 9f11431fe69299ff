"""How much computation the white-box attacker spends."""

from dataclasses import dataclass, fields, replace

from advt_lib.core.key_names import declare_key_names
from advt_lib.core.validation import parse_integer


@declare_key_names("AttackBudget", "steps restarts eot_samples queries")
@dataclass(frozen=True)
class AttackBudget:
    """The effort of the white-box attacker. None selects the default of the evaluation's mode.

    In full mode, standard AutoAttack always gets at least its published steps and queries.

    Args:
        steps: The gradient steps of the longest run of margin PGD: 100 in full mode, 60 in quick.
        restarts: The number of such runs for each image and target: 2 and 1.
        eot_samples: The draws of a randomized model that each gradient averages: 20 and 6.
        queries: The forward passes of the Square attack: 5,000 and 100. In full mode, HopSkipJump
            gets about a fifth as many.
    """

    steps: int | None = None
    restarts: int | None = None
    eot_samples: int | None = None
    queries: int | None = None

    def __post_init__(self) -> None:
        for field in fields(self):
            if (value := getattr(self, field.name)) is not None:
                object.__setattr__(self, field.name, parse_integer(field.name, value))

    def resolve(self, mode: str) -> ResolvedBudget:
        """Fill in the defaults of `mode`, "full" or "quick"."""
        values = {name: value for name, value in vars(self).items() if value is not None}
        return replace(_DEFAULTS[mode], **values)


@declare_key_names("ResolvedBudget", "mode steps restarts eot_samples queries")
@dataclass(frozen=True)
class ResolvedBudget:
    """A `mode`, with the `steps`, `restarts`, `eot_samples` and `queries` of `AttackBudget`."""

    mode: str
    steps: int
    restarts: int
    eot_samples: int
    queries: int


_DEFAULTS = {
    "full": ResolvedBudget("full", steps=100, restarts=2, eot_samples=20, queries=5000),
    "quick": ResolvedBudget("quick", steps=60, restarts=1, eot_samples=6, queries=100),
}
