"""The public function that trains a classifier."""

from advt_lib.data import Split
from advt_lib.execution import StorePath, run_plan
from advt_lib.training.plans import plan_training
from advt_lib.training.recipe import Recipe
from advt_lib.training.result import TrainedClassifier


def train(
    train: Split,
    val: Split,
    recipe: Recipe | None = None,
    *,
    device: str = "cpu",
    store: StorePath | None = None,
) -> TrainedClassifier:
    """Train one classifier.

    Args:
        train: The training images.
        val: The validation images, which choose the epoch that is kept.
        recipe: The network and the hyperparameters. The default is `Recipe()`.
        device: The device to train on.
        store: A directory for checkpoints and the result, so that an interrupted call resumes.

    Returns:
        The classifier, on `device`, and the metrics of every epoch.
    """
    trained = run_plan(
        plan_training(train, val, train.n_classes, [recipe or Recipe()], device), store
    )
    trained.classifier.to(device)
    return trained
