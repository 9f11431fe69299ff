"""The results from which a report is made."""

from dataclasses import dataclass

from torch import Tensor

from advt_lib import stats
from advt_lib.attacks.stages import LogEntry
from advt_lib.evaluation.backward_passes import EXACT, FITTED
from advt_lib.evaluation.gradient_masking import MaskingCounts


@dataclass(frozen=True)
class AttackResult:
    """One attacker or attack against one denoiser.

    Args:
        is_correct: draws × N flags: whether each attacked image is classified correctly. A
            deterministic model has one draw.
        images: The attacked images, N × C × H × W.
        mode: "full" or "quick".
        attacks_run: The names of the attacks.
    """

    is_correct: Tensor
    images: Tensor
    mode: str
    attacks_run: str

    @property
    def accuracy(self) -> stats.Accuracy:
        """The mean accuracy over the draws, with its interval."""
        return stats.accuracy(self.is_correct)


@dataclass(frozen=True)
class DenoiserResult:
    """All attackers against one denoiser.

    Args:
        configuration: The denoiser's configuration on one line.
        attack_results: By attacker and attack. The attack "all" is the attacker's overall result.
        log: An entry for each attack of the worst case.
        backward_passes: The names of those that the white-box attacker used, best first.
        masking: The checks for gradient masking, or None if they did not run.
        has_optimization_loop: Whether the model optimizes in its forward pass; None if unknown.
        ms_per_image: The denoiser's run time.
    """

    configuration: str
    attack_results: dict[tuple[str, str], AttackResult]
    log: list[LogEntry]
    backward_passes: list[str]
    masking: MaskingCounts | None
    has_optimization_loop: bool | None
    ms_per_image: float

    @property
    def is_randomized(self) -> bool:
        """Whether the model's output is random."""
        return len(self.attack_results["clean", "all"].is_correct) > 1

    @property
    def has_masked_stage(self) -> bool:
        """Whether a stage of the denoiser lacks a useful gradient."""
        return FITTED in self.backward_passes

    @property
    def is_rankable(self) -> bool:
        """Whether RobustBench would accept it: deterministic, with gradients, without a loop."""
        is_differentiable = EXACT in self.backward_passes and not self.has_masked_stage
        return is_differentiable and not self.is_randomized and self.has_optimization_loop is False
