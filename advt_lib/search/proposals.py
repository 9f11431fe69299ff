"""Optuna's TPE (Bergstra et al., 2011) as a source of valid, untried configurations."""

import itertools
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from advt_lib.denoisers import TensorDenoiser
from advt_lib.search.space import Space

if TYPE_CHECKING:
    import optuna

type RoundScores = tuple[int, tuple[float, ...]]  # the proposals requested, and the score of each


class Proposer:
    """Proposes configurations. They depend only on the arguments and on the scores, in order.

    Args:
        space: The configurations to choose from.
        image_shape: C × H × W.
        seed: The seed of the sampler.
        startup_trial_count: The number of random proposals before TPE starts.

    Attributes:
        cache_key: The arguments and Optuna's version, by key name.
    """

    def __init__(
        self, space: Space, image_shape: Sequence[int], seed: int, startup_trial_count: int
    ) -> None:
        import optuna

        self.cache_key = {"space": space, "shape": tuple(image_shape), "seed": seed}
        self.cache_key |= {"at_random": startup_trial_count, "optuna": optuna.__version__}
        self._space, self._image_shape = space, image_shape
        self._random_denoisers = space.sample(image_shape, seed)
        self._rounds: list[list[TensorDenoiser]] = []
        self._trials: dict[str, optuna.Trial | None] = {}
        sampler = optuna.samplers.TPESampler(
            seed=seed, n_startup_trials=startup_trial_count, constant_liar=False, multivariate=False
        )
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self._study = optuna.create_study(direction="maximize", sampler=sampler)
        optuna.logging.set_verbosity(verbosity)

    def propose(self, proposal_count: int, history: Sequence[RoundScores]) -> list[TensorDenoiser]:
        """Propose the next round.

        Args:
            proposal_count: The number of configurations to propose.
            history: All earlier rounds. Those that this object has not seen are replayed.

        Returns:
            The denoisers: fewer than `proposal_count` once the space is exhausted.
        """
        sizes = [*(size for size, _ in history), proposal_count]
        for index in range(len(self._rounds), len(sizes)):
            if index:
                for denoiser, score in zip(self._rounds[-1], history[index - 1][1]):
                    if trial := self._trials[repr(denoiser)]:
                        self._study.tell(trial, score, skip_if_finished=True)
            self._rounds.append(list(itertools.islice(iter(self._propose_one, None), sizes[index])))
        return self._rounds[-1]

    def _propose_one(self) -> TensorDenoiser | None:
        for _ in range(10):
            trial = self._study.ask()
            denoiser = self._space.build_denoiser(partial(_suggest, trial), self._image_shape)
            if repr(denoiser) not in self._trials:
                self._trials[repr(denoiser)] = trial
                return denoiser
        for denoiser in self._random_denoisers:  # TPE keeps repeating itself
            if repr(denoiser) not in self._trials:
                self._trials[repr(denoiser)] = None
                return denoiser
        return None


def _suggest(trial: optuna.Trial, name: str, options: Sequence[Any]) -> Any:
    if isinstance(options[0], str):
        return trial.suggest_categorical(name, options)
    # A number is sampled as a quantile of its options, which is comparable across the other
    # hyperparameters. The meaning of a rank's index depends on the method and the layout.
    if name.startswith("rank"):
        name = f"{trial.params['method']} {trial.params['layout']} {name}"
    return options[min(int(trial.suggest_float(name, 0, 1) * len(options)), len(options) - 1)]
