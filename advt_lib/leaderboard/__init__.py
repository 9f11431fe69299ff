"""Published accuracies: the RobustBench leaderboard, and the paper's results."""

from advt_lib.leaderboard.paper import PAPER
from advt_lib.leaderboard.robustbench import SNAPSHOT_DATE, TEST_IMAGE_COUNT, entries, get_leaders

__all__ = ["PAPER", "SNAPSHOT_DATE", "TEST_IMAGE_COUNT", "entries", "get_leaders"]
