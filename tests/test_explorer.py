import base64
import io
import re

import numpy as np
import pytest
from PIL import Image

import advt_lib as advt
from advt_lib.evaluation.defended import DefendedModel
from advt_lib.widgets import Explorer

THREAT = advt.Threat("Linf", 0.2)


@pytest.fixture
def explorer(classifier, digits):
    class_names = [f"<b>${index}$" for index in range(10)]
    return Explorer(classifier, *digits.test.tensors(5), THREAT, class_names, transfer=classifier)


def set_controls(explorer, values):
    for name, value in values.items():
        explorer.controls[name].value = value


def decode_images(explorer):
    """Return the images that are embedded in the explorer's HTML, as arrays in [0, 1]."""
    payloads = re.findall(r'base64,([^"]+)', explorer.view.value)
    return [np.asarray(Image.open(io.BytesIO(base64.b64decode(text)))) / 255 for text in payloads]


@pytest.mark.parametrize("attacker", ["unaware", "white-box"])
def test_displayed_images_match_attack_and_denoiser(attacker, explorer, classifier, digits):
    set_controls(explorer, {"image": 3, "attack": "fgsm", "attacker": attacker, "rank 1": 4})
    x, y = (tensor[3:] for tensor in digits.test.tensors(4))
    denoiser = advt.TensorDenoiser("tt", (4, 4, 1), 4, 1, layout="stack")
    model = classifier if attacker == "unaware" else DefendedModel(classifier, denoiser)
    attacked = advt.attack("fgsm", model, x, y, THREAT)
    expected_images = (x, attacked, denoiser(x), denoiser(attacked))
    for actual, expected in zip(decode_images(explorer)[:4], expected_images, strict=True):
        assert np.abs(actual - expected[0, 0].numpy()).max() < 1 / 255
    assert "&lt;b&gt;$3$" in explorer.view.value
    assert "<b>$" not in explorer.view.value


def test_every_method_renders_at_slider_limits(explorer):
    set_controls(explorer, {"attack": "uniform", "patch": 24, "stride": 24, "eps": 0.0})
    for layout, patch in (("grid", 24), ("stack", 1)):
        set_controls(explorer, {"layout": layout, "patch": patch})
        for method in explorer.controls["method"].options:
            set_controls(explorer, {"method": method})
            assert len(decode_images(explorer)) == 6
            assert explorer.denoiser.method == method


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"threat": advt.Threat("Linf", 0)}, r"threat\.eps must be greater than 0"),
        ({"classes": ["a", "b"]}, "classes must have 10 names.*not 2"),
        ({"denoiser": advt.Jpeg(50)}, "denoiser must be a TensorDenoiser.*not Jpeg"),
    ],
)
def test_invalid_input_raises(arguments, message, classifier, digits):
    with pytest.raises(ValueError, match=message):
        Explorer(classifier, *digits.test.tensors(2), **{"threat": THREAT} | arguments)
