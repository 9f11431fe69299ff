"""The public function that trains the GAN denoiser."""

from collections.abc import Sequence

from torch import Tensor, nn

from advt_lib.core.state import get_device_and_dtype
from advt_lib.execution import StorePath, run_plan
from advt_lib.extensions.gan.plans import plan_gan_training
from advt_lib.extensions.gan.recipe import GanRecipe, TrainedGan
from advt_lib.threat import Threat


def train_gan(
    classifier: nn.Module,
    x: Tensor,
    threats: Threat | Sequence[Threat],
    recipe: GanRecipe | None = None,
    *,
    store: StorePath | None = None,
) -> TrainedGan:
    """Train a denoiser as a least-squares GAN (Mao et al., 2017), without labels.

    Args:
        classifier: The model that FGSM, BIM and PGD attack, against its own predictions. The
            denoiser learns to preserve those predictions. Training runs on its device.
        x: Training images, N × C × H × W floats in [0, 1]. Half of them are attacked.
        threats: One threat for each norm that the denoiser should withstand.
        recipe: The hyperparameters. The default is `GanRecipe()`.
        store: A directory for the attacks and checkpoints, so that an interrupted call resumes.

    Returns:
        The denoiser and the history of the losses.
    """
    recipe, device = recipe or GanRecipe(), str(get_device_and_dtype(classifier)[0])
    threats = [threats] if isinstance(threats, Threat) else threats
    plan = plan_gan_training(classifier, x, threats, [recipe], recipe.seed, device)
    (trained,) = run_plan(plan, store)
    trained.denoiser.to(device)
    return trained
