"""Fine-tuning a classifier on denoised images, and choosing the denoiser with it."""

from advt_lib.extensions.fine_tuning.api import fine_tune
from advt_lib.extensions.fine_tuning.candidates import get_rank_candidates
from advt_lib.extensions.fine_tuning.steps import EXTENSION

__all__ = ["EXTENSION", "fine_tune", "get_rank_candidates"]
