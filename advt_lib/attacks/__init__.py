"""Attacks. Each is a function of a model, images, labels and a threat, registered by name."""

from advt_lib.attacks.api import attack, pgd_path
from advt_lib.attacks.budget import AttackBudget
from advt_lib.attacks.registry import ATTACKS
from advt_lib.attacks.victim import predict

__all__ = ["ATTACKS", "AttackBudget", "attack", "pgd_path", "predict"]
