"""The attackers, and the names of their sets of attacked images."""

from advt_lib.attacks.registry import ATTACKS

# "unaware" is the paper's protocol, and "unaware-strongest" that attacker's strongest attack.
ATTACKERS = ("unaware", "unaware-strongest", "transfer", "informed-transfer", "white-box")
TRANSFER_ATTACKERS = ("transfer", "informed-transfer")  # they have another classifier
ADAPTIVE_ATTACKERS = ("informed-transfer", "white-box")  # they know the denoiser

# A set of images is named "unaware" for the protocol, and otherwise "<source> <attack>". Each
# attacker can use the sets of these sources.
SOURCES_BY_ATTACKER = {
    "unaware-strongest": ("unaware",),
    "transfer": ("transfer",),
    "informed-transfer": ("transfer", "informed-transfer"),
}
CHECK_IMAGES = "convergence check"  # what the checks for gradient masking have found


def is_reserved_name(name: object) -> bool:
    """Return whether `name` could be taken for one of the evaluation's own sets of images."""
    source, _, attack = str(name).partition(" ")
    is_attacker = source in ("all", "clean", *ATTACKERS) and (not attack or attack in ATTACKS)
    return is_attacker or name == CHECK_IMAGES
