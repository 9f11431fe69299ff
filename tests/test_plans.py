"""Plan functions validate their arguments at the call. No test here advances a plan."""

import pytest

import advt_lib as advt
import linear
from advt_lib.attacks.plans import plan_attack
from advt_lib.data.splits import create_array_split
from advt_lib.evaluation import EvaluationConfig
from advt_lib.evaluation.plans import (
    plan_accuracy_table,
    plan_eps_curve,
    plan_report,
    plan_transfer_images,
)
from advt_lib.execution import JobType
from advt_lib.extensions.adversarial_training.plans import (
    plan_adversarial_training,
    plan_two_phase_training,
)
from advt_lib.extensions.certificates.plans import SmoothingSearch, plan_certificates
from advt_lib.extensions.certificates.selection import CertificationTarget
from advt_lib.extensions.fine_tuning.plans import plan_fine_tuning, plan_retraining
from advt_lib.extensions.gan.plans import plan_gan_training, plan_unseen_attacks
from advt_lib.extensions.latent.plans import plan_latent, plan_perturbations, plan_transfer_matrix
from advt_lib.search import ValidationSet
from advt_lib.search.plans import plan_search
from advt_lib.training import Regime
from advt_lib.training.plans import plan_training

MODEL, X, Y, THREAT, _ = linear.create_task(10, "Linf")
SPLIT = create_array_split((255 * X).byte().numpy(), Y.numpy())
RECIPE = advt.Recipe()
CONFIG = EvaluationConfig(MODEL, X, Y, THREAT)
INFEASIBLE_SEARCH = SmoothingSearch(CertificationTarget(1, sigmas=[0.1]), X, Y, 0)
LATENT = advt.Latent(*[X[0]] * 6, classifiers={"linear": MODEL})

INVALID_CALLS = [
    (plan_attack, ("pdg", MODEL, X, Y, THREAT, 0), "Did you mean 'pgd'"),
    (plan_training, (SPLIT.first(0), SPLIT, 10, [RECIPE], "cpu"), "one training"),
    (plan_report, (CONFIG, "tensor"), "must be a torch.nn.Module"),
    (plan_transfer_images, ("surrogate", CONFIG), "must be a torch.nn.Module"),
    (plan_eps_curve, (CONFIG, None, [-1]), "eps must be"),
    (plan_accuracy_table, ({"linear": MODEL}, {"inverted": 1 - X}, X, Y, THREAT, 0), "outside"),
    (plan_search, (ValidationSet(MODEL, X, Y, X, THREAT), advt.Space(), 8, "grid"), "sampler"),
    (plan_perturbations, ([MODEL], X, Y, THREAT, 0), "must be named"),
    (plan_latent, ({"linear": MODEL}, X, Y, THREAT, 0, 0), "rank must be"),
    (plan_transfer_matrix, (LATENT, {"linear": MODEL}, X, Y, THREAT, 0), "names other than"),
    (plan_gan_training, (MODEL, X[:2], [THREAT], [advt.GanRecipe()], 0, "cpu"), "at least 6"),
    (plan_unseen_attacks, (CONFIG, {"gan": "gan"}), "must be a torch.nn.Module"),
    (plan_retraining, (MODEL, SPLIT.first(0), SPLIT, Regime(), RECIPE, "cpu"), "one training"),
    (
        plan_fine_tuning,
        (MODEL, SPLIT, SPLIT, [], None, RECIPE, 0, "cpu", "transfer"),
        "one denoiser",
    ),
    (plan_adversarial_training, (SPLIT, SPLIT, THREAT, RECIPE, 0, None, MODEL, "cpu"), "steps"),
    (plan_two_phase_training, (SPLIT, SPLIT, 0.1, RECIPE, 1, 2, None, MODEL, "cpu"), "a Threat"),
    (plan_certificates, (MODEL, X, Y, 0, None, 0, 100), "above 0"),
    (INFEASIBLE_SEARCH.plan_frozen, (MODEL, None), "cannot certify"),
    (INFEASIBLE_SEARCH.plan_fine_tuned, (MODEL, None, plan_retraining), "cannot certify"),
]


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    INVALID_CALLS,
    ids=[function.__name__ for function, _, _ in INVALID_CALLS],
)
def test_invalid_argument_raises_at_the_call(function, arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        function(*arguments)


def test_job_with_missing_argument_raises_at_creation():
    with pytest.raises(TypeError, match="second"):
        JobType("add", lambda first, second: first + second, "first second", "sum")(1)
