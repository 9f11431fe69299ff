"""Results of Bhattarai et al., "Robust Adversarial Defense by Tensor Factorization", ICMLA 2023."""

from advt_lib.threat import Threat

# Maps (dataset, threat) to (clean accuracy, accuracy against the unaware attacker).
# The paper's table gives the L2 eps as 128/255, and its text as 0.5.
PAPER = {
    ("cifar10", Threat("Linf", "8/255")): (0.8559, 0.7024),
    ("cifar10", Threat("L2", 0.5)): (0.8661, 0.7773),
    ("cifar100", Threat("Linf", "8/255")): (0.6012, 0.4268),
}
