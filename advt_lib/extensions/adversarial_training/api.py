"""The public function of adversarial training."""

from torch import nn

from advt_lib.data import Split
from advt_lib.execution import StorePath, run_plan
from advt_lib.extensions.adversarial_training.plans import DEFAULT_RECIPE, plan_adversarial_training
from advt_lib.threat import Threat
from advt_lib.training import Recipe, TrainedClassifier


def train_adversarially(
    train: Split,
    val: Split,
    threat: Threat,
    recipe: Recipe | None = None,
    *,
    steps: int = 1,
    denoiser: nn.Module | None = None,
    start: nn.Module | None = None,
    device: str = "cpu",
    store: StorePath | None = None,
) -> TrainedClassifier:
    """Train on attacked images, and keep the epoch with the highest accuracy under PGD.

    Args:
        train: The training images.
        val: The validation images, which choose the epoch.
        threat: The norm and eps of the training attack.
        recipe: The network and the hyperparameters.
        steps: 1 is N-FGSM (de Jorge et al., 2022), which switches to three steps after
            catastrophic overfitting. More is PGD (Madry et al., 2018), with weight averaging.
        denoiser: A differentiable module before the classifier. The attack goes through it.
        start: A classifier to continue from, instead of the recipe's network. It is not modified.
            Starting from a plainly trained one gives a higher clean accuracy in the same time.
        device: The device to train on.
        store: A directory for checkpoints and the result, so that an interrupted call resumes.

    Returns:
        The classifier, on `device`, and the metrics of every epoch.
    """
    recipe = recipe or DEFAULT_RECIPE
    plan = plan_adversarial_training(train, val, threat, recipe, steps, denoiser, start, device)
    trained = run_plan(plan, store)
    trained.classifier.to(device)
    return trained
