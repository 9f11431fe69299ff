"""The explorer: one image, one attack and one denoiser, updated whenever a control changes."""

import math
from collections.abc import Sequence
from typing import Any

import ipywidgets as widgets
import torch
from torch import Tensor, nn

from advt_lib.attacks import attack
from advt_lib.attacks.validation import check_attack_inputs
from advt_lib.attacks.victim import prepare_for_attack
from advt_lib.core.images import is_large
from advt_lib.decompositions import METHODS
from advt_lib.denoisers import TensorDenoiser
from advt_lib.denoisers.patcher import LAYOUTS
from advt_lib.evaluation.attackers import ADAPTIVE_ATTACKERS, TRANSFER_ATTACKERS
from advt_lib.threat import Threat
from advt_lib.widgets import rendering

_ATTACKS = (
    "pgd",
    "fgsm",
    "di-fgsm",
    "apgd-ce",
    "autoattack-quick",
    "deepfool",
    "uniform",
    "gaussian",
)
_ATTACK_CONTROLS = ("image", "attack", "eps", "attacker")
_DENOISER_CONTROLS = ("method", "layout", "patch", "stride")
_RANK_SLIDER_COUNT = 5
_DEFAULT_RANK = 3
_MAX_RANK = 64
_MAX_PATCH_SIZE = 24


class Explorer:
    """A JupyterLab widget that attacks and denoises an image, and shows the predictions.

    Args:
        classifier: The classifier, which maps images to logits.
        x: The images to choose from, of shape N × C × H × W and in [0, 1].
        y: Their labels, of shape N.
        threat: The norm and the initial eps. The slider ranges from 0 to four times that eps.
        classes: The name of each class. By default, its index.
        denoiser: The initial tensor denoiser, which must have fixed ranks.
        transfer: A second classifier. If it is given, the two transfer attackers can be selected.

    Attributes:
        controls: The sliders and dropdown menus, by their labels.
        view: The HTML widget that shows the images.
        widget: The container of `controls` and `view`.

    Raises:
        ValueError: If `x` is empty, `threat.eps` is 0, `classes` does not have a name for each
            logit, or `denoiser` is not a `TensorDenoiser` with fixed ranks.
    """

    def __init__(
        self,
        classifier: nn.Module,
        x: Tensor,
        y: Tensor,
        threat: Threat,
        classes: Sequence[str] | None = None,
        denoiser: TensorDenoiser | None = None,
        transfer: nn.Module | None = None,
    ) -> None:
        class_count = check_attack_inputs(classifier, x, y, threat)
        class_names = [str(name) for name in (range(class_count) if classes is None else classes)]
        if not len(x):
            raise ValueError(f"x must contain at least one image, but has shape {tuple(x.shape)}.")
        if not threat.eps:
            raise ValueError(f"threat.eps must be greater than 0, not {threat.eps!r}.")
        if len(class_names) != class_count:
            raise ValueError(
                f"classes must have {class_count} names, one for each logit of the classifier, "
                f"not {len(class_names)}."
            )
        default_stride = 4 if is_large(x.shape[1:]) else 1
        denoiser = denoiser or TensorDenoiser("tt", (7, 12, 3), 4, default_stride, layout="stack")
        if not isinstance(denoiser, TensorDenoiser) or denoiser.ranks is None:
            raise ValueError(
                f"denoiser must be a TensorDenoiser with fixed ranks, not {denoiser!r}."
            )

        self._x, self._y = x.detach().cpu().float(), y.cpu()
        self._norm = threat.norm
        self._class_names = class_names
        self._initial_configuration = denoiser.settings
        self._classifier = classifier
        # The classifier that each attacker attacks.
        self._source_models = {"unaware": classifier}
        if transfer is not None:
            self._source_models |= dict.fromkeys(TRANSFER_ATTACKERS, transfer)
        self._source_models["white-box"] = classifier

        # Cached results, each with a key of the inputs that it was computed from.
        self._attack_key: object = None
        self._images = torch.empty(0)  # The clean and the attacked image: 2 × C × H × W.
        self._probabilities = torch.empty(0)  # 2 × classes.
        self._spectra_key: object = None
        self._spectra: list[Tensor] = []
        self._is_updating = False

        self._rank_sliders = _create_rank_sliders(denoiser.ranks)
        self.controls = self._create_controls(threat, denoiser)
        for name, control in self.controls.items():
            control.description = name
            control.observe(self._handle_change, "value")
        self.view = widgets.HTML()
        columns = [
            widgets.VBox([self.controls[name] for name in _ATTACK_CONTROLS]),
            widgets.VBox([self.controls[name] for name in _DENOISER_CONTROLS]),
            widgets.VBox(self._rank_sliders),
        ]
        control_panel = widgets.HBox(columns, layout={"flex_flow": "row wrap"})
        self.widget = widgets.VBox([control_panel, self.view])
        self._handle_change()

    @property
    def threat(self) -> Threat:
        """The threat model with the eps that is currently selected."""
        return Threat(self._norm, self.controls["eps"].value)

    @property
    def denoiser(self) -> TensorDenoiser:
        """A new denoiser with the configuration that is currently selected."""
        ranks = [slider.value for slider in self._rank_sliders if slider.layout.display != "none"]
        return TensorDenoiser(**self._get_configuration_without_ranks(), ranks=ranks)

    def _repr_mimebundle_(self, **options: Any) -> Any:
        return self.widget._repr_mimebundle_(**options)

    def _create_controls(self, threat: Threat, denoiser: TensorDenoiser) -> dict[str, Any]:
        patcher = denoiser.patcher
        max_patch_size = max(patcher.patch, min(_MAX_PATCH_SIZE, *self._x.shape[2:]))
        # These sliders update on release, because each new value can require a new attack.
        on_release = {"continuous_update": False}
        controls = {
            "image": widgets.IntSlider(0, min=0, max=len(self._x) - 1, **on_release),
            "attack": widgets.Dropdown(options=_ATTACKS),
            "eps": widgets.SelectionSlider(
                options=_get_eps_options(threat), value=threat.eps, **on_release
            ),
            "attacker": widgets.Dropdown(options=list(self._source_models)),
            "method": widgets.Dropdown(options=list(METHODS), value=denoiser.method),
            "layout": widgets.Dropdown(options=LAYOUTS, value=patcher.layout),
            "patch": widgets.IntSlider(patcher.patch, min=1, max=max_patch_size, **on_release),
            "stride": widgets.IntSlider(patcher.stride, min=1, max=patcher.patch, **on_release),
        }
        for number, slider in enumerate(self._rank_sliders, start=1):
            controls[f"rank {number}"] = slider
        return controls

    def _get_configuration_without_ranks(self) -> dict[str, Any]:
        initial = {
            key: value for key, value in self._initial_configuration.items() if key != "ranks"
        }
        return initial | {name: self.controls[name].value for name in _DENOISER_CONTROLS}

    def _handle_change(self, _change: object = None) -> None:
        if self._is_updating:  # A new slider limit changed a value, and called this recursively.
            return
        self._is_updating = True
        try:
            self._update_slider_limits()
            self._update_view()
        except ValueError as error:
            self.view.value = rendering.render_text(str(error))
        finally:
            self._is_updating = False

    def _update_slider_limits(self) -> None:
        """Limit the stride to the patch size, and the ranks to those that the tensor can have."""
        self.controls["stride"].max = self.controls["patch"].value
        full_rank_denoiser = TensorDenoiser(**self._get_configuration_without_ranks(), energy=1)
        shape = full_rank_denoiser.tensor_shape(self._x.shape[1:])
        tensor_format = METHODS[self.controls["method"].value].format
        max_ranks = tensor_format.cap_ranks(
            shape, (math.prod(shape),) * tensor_format.count_ranks(len(shape))
        )
        for index, slider in enumerate(self._rank_sliders):
            slider.layout.display = None if index < len(max_ranks) else "none"
            # An adaptive attack depends on the ranks, and would run at every intermediate value.
            slider.continuous_update = self.controls["attacker"].value not in ADAPTIVE_ATTACKERS
            if index < len(max_ranks):
                slider.max = min(max_ranks[index], max(_MAX_RANK, slider.value))

    def _update_view(self) -> None:
        """Render the current selection. Recompute only the results whose inputs have changed."""
        index = self.controls["image"].value
        attack_name = self.controls["attack"].value
        attacker = self.controls["attacker"].value
        x, y = self._x[index : index + 1], self._y[index : index + 1]
        threat, denoiser = self.threat, self.denoiser

        is_adaptive = attacker in ADAPTIVE_ATTACKERS
        attack_key = (
            index,
            attack_name,
            attacker,
            threat,
            repr(denoiser) if is_adaptive else None,
        )
        if attack_key != self._attack_key:
            self.view.value = rendering.render_pending_view(self.view.value)
            source = self._source_models[attacker]
            model = nn.Sequential(denoiser, source) if is_adaptive else source
            images = torch.cat([x, attack(attack_name, model, x, y, threat)])
            self._probabilities = self._predict_probabilities(images)
            self._images, self._attack_key = images, attack_key

        spectra_key = (attack_key, self._get_configuration_without_ranks())
        if spectra_key != self._spectra_key:
            self._spectra = [denoiser.inspect(image).spectra[0] for image in self._images]
            self._spectra_key = spectra_key

        denoised = denoiser(self._images)
        self.view.value = rendering.render_view(
            title=f"{attack_name} at {threat} by the {attacker} attacker. {denoiser!r}",
            images=torch.cat([self._images, denoised]),
            probabilities=torch.cat([self._probabilities, self._predict_probabilities(denoised)]),
            label=int(y),
            class_names=self._class_names,
            spectra=self._spectra,
            rank=self._rank_sliders[0].value,
        )

    def _predict_probabilities(self, images: Tensor) -> Tensor:
        with prepare_for_attack(self._classifier, 0) as model, torch.no_grad():
            return model(images.to(model.device)).softmax(1).cpu()


def _get_eps_options(threat: Threat) -> list[tuple[str, float]]:
    """Return the slider's (label, eps) pairs: 0 to 4 × `threat.eps`, in steps of an eighth."""
    max_eps = min(1.0, 4 * threat.eps) if threat.norm == "Linf" else 4 * threat.eps
    values = sorted({threat.eps, *(min(max_eps, threat.eps * step / 8) for step in range(33))})
    return [(Threat(threat.norm, float(f"{eps:.12g}")).eps_label[:7], eps) for eps in values]


def _create_rank_sliders(ranks: Sequence[int]) -> list[widgets.IntSlider]:
    """Create a slider for each of `ranks`, and further ones for methods that have more ranks."""
    values = [*ranks] + [_DEFAULT_RANK] * (_RANK_SLIDER_COUNT - len(ranks))
    return [widgets.IntSlider(value, min=1, max=max(value, _MAX_RANK)) for value in values]
