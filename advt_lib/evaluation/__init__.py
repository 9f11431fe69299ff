"""The accuracy of a denoiser and a classifier against each attacker."""

from advt_lib.evaluation.api import against_eps, evaluate
from advt_lib.evaluation.config import MODES, EvaluationConfig
from advt_lib.evaluation.report import Report

__all__ = ["MODES", "EvaluationConfig", "Report", "against_eps", "evaluate"]
