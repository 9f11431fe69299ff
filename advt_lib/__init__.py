"""AdvT: defend image classifiers by tensor factorization, and evaluate the defense."""

from advt_lib.attacks import AttackBudget, attack, pgd_path, predict
from advt_lib.data import load_dataset
from advt_lib.denoisers import (
    BitDepth,
    GaussianBlur,
    Jpeg,
    MedianFilter,
    Patcher,
    SoftDenoiser,
    TensorDenoiser,
    load_defense,
    load_denoiser,
    save_defense,
)
from advt_lib.evaluation import Report, against_eps, evaluate
from advt_lib.extensions.adversarial_training import train_adversarially
from advt_lib.extensions.certificates import Certificates, Smoothing, certify, tune_smoothing
from advt_lib.extensions.fine_tuning import fine_tune
from advt_lib.extensions.gan import GanDenoiser, GanRecipe, train_gan
from advt_lib.extensions.latent import Latent, latent_features, transfer_matrix
from advt_lib.models import Normalized
from advt_lib.models.pretrained import load_classifier
from advt_lib.pipeline import Experiment
from advt_lib.results import Results
from advt_lib.search import Objective, Search, Space, tune, tune_baselines
from advt_lib.threat import Threat
from advt_lib.training import Recipe, train

__all__ = [
    "AttackBudget",
    "BitDepth",
    "Certificates",
    "Experiment",
    "GanDenoiser",
    "GanRecipe",
    "GaussianBlur",
    "Jpeg",
    "Latent",
    "MedianFilter",
    "Normalized",
    "Objective",
    "Patcher",
    "Recipe",
    "Report",
    "Results",
    "Search",
    "Smoothing",
    "SoftDenoiser",
    "Space",
    "TensorDenoiser",
    "Threat",
    "against_eps",
    "attack",
    "certify",
    "evaluate",
    "fine_tune",
    "latent_features",
    "load_classifier",
    "load_dataset",
    "load_defense",
    "load_denoiser",
    "pgd_path",
    "predict",
    "save_defense",
    "train",
    "train_adversarially",
    "train_gan",
    "transfer_matrix",
    "tune",
    "tune_baselines",
    "tune_smoothing",
]
