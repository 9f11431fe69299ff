"""The measured quantities from which each step estimates its cost."""

import copy
import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from advt_lib.attacks.autoattack import get_standard_stages
from advt_lib.core.images import is_large
from advt_lib.denoisers import TensorDenoiser
from advt_lib.evaluation.timing import measure_seconds_per_image
from advt_lib.execution.ray_backend.cluster import get_core_count
from advt_lib.pipeline.setup import Setup

_SURVIVAL_RANGE = np.array([0.0, 0.3])  # the unknown fraction of images that an attack cannot break
_QUERY_OVERHEAD_SECONDS = 0.001  # of Python, in each query of an attack, whatever its batch size


@dataclass(frozen=True)
class Cost:
    """The estimated cost of one step on one fold.

    Args:
        seconds: The wall-clock time: one number, or an array of a lower and an upper estimate.
        disk_bytes: The growth of the store.
    """

    seconds: float | np.ndarray = 0.0
    disk_bytes: float = 0.0


class Workload:
    """Sizes and timings of a setup on this machine.

    Args:
        setup: The dataset, threat and settings.

    Attributes:
        setup, settings: That setup and its settings.
        train_count, val_count: The sizes of a fold's splits.
        search_count, test_count, white_box_count, full_count: The images that the search, the
            evaluation, the white-box attacker and its full mode get.
        classifier_seconds: For a forward pass of one image through the classifier.
        defended_seconds: The same through a typical tensor denoiser and the classifier.
        mixed_seconds: The mean of the two.
        image_bytes, weight_bytes: The stored size of one image and of one classifier.
    """

    def __init__(self, setup: Setup) -> None:
        self.setup, self.settings = setup, setup.settings
        data, settings, (train, val) = setup.data, setup.settings, setup.get_split(0)
        self.train_count, self.val_count = len(train), len(val)
        self.search_count = len(val.at_most(settings.n_val))
        self.test_count = len(data.test.at_most(settings.n_test))
        self.white_box_count = min(self.test_count, settings.n_white_box or self.test_count)
        self.full_count = 0 if settings.mode == "full" else min(settings.n_full, self.test_count)
        device = setup.device if getattr(torch, setup.device).is_available() else "cpu"
        sample = data.test.at_most(2 if is_large(data.image_shape) else 32)
        self._images = sample.tensors()[0].to(device)
        classifier = setup.pretrained_model
        if classifier is None:
            classifier = setup.get_recipes(0)[0].build_classifier(
                data.image_shape[0], len(data.classes)
            )
        self.classifier_seconds = self.measure_seconds(classifier)
        denoiser = TensorDenoiser("tt", (12, 8, 3), 8, 2, layout="stack")
        self.defended_seconds = self.classifier_seconds + self.measure_seconds(denoiser)
        self.mixed_seconds = (self.classifier_seconds + self.defended_seconds) / 2
        self.image_bytes = 4 * math.prod(data.image_shape)
        self.weight_bytes = 4 * sum(parameter.numel() for parameter in classifier.parameters())

    def measure_seconds(self, module: nn.Module) -> float:
        """Time a forward pass of `module` per image, with each core or GPU on its own job."""
        module, threads = (
            copy.deepcopy(module).to(self._images.device).eval(),
            torch.get_num_threads(),
        )
        worker_count = (
            get_core_count() if self._images.is_cpu else max(1, torch.cuda.device_count())
        )
        torch.set_num_threads(1)
        try:
            return measure_seconds_per_image(module, self._images) / worker_count
        finally:
            torch.set_num_threads(threads)

    def estimate_attack_seconds(
        self, image_count: int, pass_seconds: float, quick: bool, robust_fraction: float = 0.0
    ) -> np.ndarray:
        """Estimate the time of AutoAttack.

        Args:
            image_count: The number of images.
            pass_seconds: The time of one forward pass of one image.
            quick: Whether the quick form runs.
            robust_fraction: The fraction of images that the model is known to keep correct.

        Returns:
            A lower and an upper estimate.
        """
        first_cost, *later_costs = (stage.cost for stage in get_standard_stages(10, quick))
        survival = _SURVIVAL_RANGE + robust_fraction
        batch_count = math.ceil(image_count / self.settings.attack_batch)
        query_count = batch_count * (first_cost + sum(later_costs) * (survival > 0))
        pass_count = image_count * (first_cost + survival * sum(later_costs))
        return pass_count * pass_seconds + query_count * _QUERY_OVERHEAD_SECONDS

    def estimate_unaware_seconds(self, image_count: int) -> np.ndarray:
        """Estimate the time of the unaware attacker on `image_count` images."""
        quick = self.settings.attack != "autoattack"
        return self.estimate_attack_seconds(image_count, self.classifier_seconds, quick)

    def estimate_white_box_seconds(self) -> np.ndarray:
        """Estimate the time of the white-box attacker against one denoiser, in `mode`."""
        quick = self.settings.mode == "quick"
        return self.estimate_attack_seconds(self.white_box_count, self.mixed_seconds, quick)

    def estimate_full_mode_seconds(self) -> np.ndarray:
        """Estimate the time of the additional attack in full mode against one denoiser."""
        return self.estimate_attack_seconds(self.full_count, self.mixed_seconds, quick=False)
