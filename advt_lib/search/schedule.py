"""The schedule of successive halving (Jamieson and Talwalkar, 2016)."""

import math
from typing import NamedTuple

SAMPLERS = ("tpe", "random")
FINALIST_COUNT = 10
PROPOSALS_PER_ROUND = 8
_REDUCTION_FACTOR = 3  # each rung has this many times the images and this many times fewer trials


class Rung(NamedTuple):
    """The best `trial_count` configurations so far are scored on the first `image_count` images."""

    trial_count: int
    image_count: int


def get_rungs(trial_count: int, image_count: int) -> list[Rung]:
    """List the rungs from all `trial_count` trials to the finalists on all `image_count` images."""
    rungs = [Rung(trial_count, min(image_count, max(64, image_count // 27)))]
    while True:
        trials, images = rungs[-1]
        if (
            trials <= FINALIST_COUNT * _REDUCTION_FACTOR
            or images * _REDUCTION_FACTOR >= image_count
        ):
            break
        rungs.append(Rung(math.ceil(trials / _REDUCTION_FACTOR), images * _REDUCTION_FACTOR))
    if rungs[-1].image_count < image_count:
        rungs.append(Rung(min(trial_count, FINALIST_COUNT), image_count))
    return rungs


def get_startup_trial_count(trial_count: int) -> int:
    """Return the number of random first trials: a quarter of `trial_count`, in whole rounds."""
    return PROPOSALS_PER_ROUND * math.ceil(trial_count / 4 / PROPOSALS_PER_ROUND)
