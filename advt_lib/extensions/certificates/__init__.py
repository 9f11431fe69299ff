"""Certified robustness in L2 by randomized smoothing, with a denoiser."""

from advt_lib.extensions.certificates.api import certify, tune_smoothing
from advt_lib.extensions.certificates.result import Certificates, Smoothing
from advt_lib.extensions.certificates.steps import EXTENSION

__all__ = ["EXTENSION", "Certificates", "Smoothing", "certify", "tune_smoothing"]
