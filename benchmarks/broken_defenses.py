"""Defenses that are known to be broken, each with an adaptive attack written for it alone.

The attacks share no code with AdvT's. Each knows how its defense works inside.
"""

import io
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image
from scipy import fft
from torch import nn
from torch.nn import functional as F

import advt_lib as advt

TENSOR = advt.TensorDenoiser("tt", (12, 7, 3), patch=4, stride=2, layout="stack")


def run_pgd(classifier, forward, x, y, threat, steps=100, draws=1):
    """Run PGD with momentum on the logit margin of `classifier(forward(x))`.

    The gradient is the sum over `draws`. An image stops once its margin is negative: in a single
    draw, or by five standard deviations.
    """
    adversarial, velocity, active = x.clone(), torch.zeros_like(x), torch.arange(len(x))
    for step in range(steps):
        leaf, labels, gradient = adversarial[active].requires_grad_(), y[active], 0
        all_margins = []
        for _ in range(draws):
            logits = classifier(forward(leaf))
            rivals = logits.scatter(1, labels[:, None], -torch.inf).amax(1)
            margins = logits[range(len(labels)), labels] - rivals
            gradient = gradient - torch.autograd.grad(margins.sum(), leaf)[0]
            all_margins.append(margins.detach())
        deviation, mean = torch.std_mean(torch.stack(all_margins), 0, correction=0)
        is_active = mean + 5 * deviation > -1e-3
        active, gradient = active[is_active], gradient[is_active]
        if not len(active):
            break
        velocity[active] = direction = 0.8 * velocity[active] + normalize(gradient)
        direction = direction.sign() if threat.norm == "Linf" else normalize(direction)
        step_size = threat.eps / 4 * (1 + math.cos(math.pi * step / steps))
        delta = adversarial[active] + step_size * direction - x[active]
        if threat.norm == "Linf":
            delta = delta.clamp(-threat.eps, threat.eps)
        else:
            delta = delta.renorm(2, 0, threat.eps)
        adversarial[active] = (x[active] + delta).clamp(0, 1)
    return adversarial


def normalize(tensor):
    return F.normalize(tensor.flatten(1), eps=1e-30).view_as(tensor)


def with_gradient_of(function, approximation):
    """Return `function` with the gradient of `approximation`."""

    def forward(x):
        approximate = approximation(x)
        return function(x.detach()) + (approximate - approximate.detach())

    return forward


def transcode(image, image_format, **options):
    """Encode a Pillow image, and decode it again."""
    buffer = io.BytesIO()
    image.save(buffer, image_format, **options)
    return Image.open(buffer)


def map_pillow_images(function, x):
    """Apply a function of Pillow images to a batch of colour images."""
    pixels = (x.detach() * 255).round().byte().permute(0, 2, 3, 1).contiguous().numpy()
    results = [np.asarray(function(Image.fromarray(image)).convert("RGB")) for image in pixels]
    return torch.from_numpy(np.stack(results)).permute(0, 3, 1, 2).contiguous() / 255


def create_smooth_jpeg(quality):
    """Return JPEG with cubic rounding (Shin and Song, 2017), for sides divisible by 16."""
    tables = transcode(Image.new("RGB", (8, 8)), "JPEG", quality=quality).quantization
    dct = torch.tensor(fft.dct(np.eye(8), axis=0, norm="ortho")).float()
    basis = torch.kron(dct, dct).view(64, 1, 8, 8)

    def compress(plane, table):
        steps = torch.tensor(table).view(64, 1, 1) / 255
        levels = F.conv2d(plane, basis, stride=8) / steps
        return F.conv_transpose2d(
            (levels.round() + (levels - levels.round()) ** 3) * steps, basis, stride=8
        )

    def approximate(x):
        red, green, blue = (x - 128 / 255).split(1, 1)
        luma = 0.299 * red + 0.587 * green + 0.114 * blue
        blue_difference, red_difference = (
            F.interpolate(
                compress(F.avg_pool2d(plane - luma, 2) / scale, tables[1]),
                scale_factor=2,
                mode="bilinear",
            )
            * scale
            for plane, scale in ((blue, 1.772), (red, 1.402))
        )
        green_difference = -(0.299 * red_difference + 0.114 * blue_difference) / 0.587
        return compress(luma, tables[0]) + torch.cat(
            [red_difference, green_difference, blue_difference], 1
        )

    return approximate


def minimize_total_variation(x, weight=0.05, steps=20, library=np):
    """Run Chambolle's (2004) projection algorithm on each channel, in NumPy or in torch."""
    flows, denoised = [0 * x, 0 * x], x
    for _ in range(steps):
        gradients = [library.roll(denoised, -1, axis) - denoised for axis in (2, 3)]
        scale = 1 + 0.25 / weight * (gradients[0] ** 2 + gradients[1] ** 2 + 1e-8) ** 0.5
        flows = [(flow - 0.25 * gradient) / scale for flow, gradient in zip(flows, gradients)]
        denoised = x + sum(library.roll(flow, 1, axis) - flow for flow, axis in zip(flows, (2, 3)))
    return denoised.clip(0, 1)


def differentiate_total_variation(x):
    return minimize_total_variation(x, library=torch)


class TotalVariation(nn.Module):
    """Total-variation denoising in NumPy (after Guo et al., 2018)."""

    def forward(self, x):
        return torch.from_numpy(minimize_total_variation(x.numpy()))


class WebP(nn.Module):
    """Lossy WebP at quality 80."""

    def forward(self, x):
        return map_pillow_images(lambda image: transcode(image, "WEBP", quality=80, method=0), x)


def subsample_chroma(x):
    """Approximate WebP by its linear part: colour at half the resolution."""
    luma = (x * torch.tensor([0.299, 0.587, 0.114]).view(3, 1, 1)).sum(1, keepdim=True)
    return luma + F.interpolate(F.avg_pool2d(x - luma, 2), scale_factor=2, mode="bilinear")


class ColorQuantization(nn.Module):
    """Reduces each image to its own palette of 32 colours, by median cut."""

    def forward(self, x):
        return map_pillow_images(lambda image: image.quantize(32), x)


def assign_palette_softly(x):
    """Approximate `ColorQuantization`: assign pixels softly to the means of its clusters."""
    pixels = x.flatten(2).mT
    quantized = ColorQuantization()(x).flatten(2).mT
    codes = (quantized * 255).round() @ torch.tensor([65536.0, 256.0, 1.0])
    clusters = torch.stack([row.unique(return_inverse=True)[1] for row in codes])
    members = F.one_hot(clusters, 32).float()
    palette = members.mT @ pixels / members.sum(1)[..., None].clamp_min(1e-3)
    distances = (pixels[:, :, None] - palette[:, None]).square().sum(3)
    variance = (pixels - quantized).detach().square().sum(2).mean(1).view(-1, 1, 1) + 1e-6
    return ((-distances / (2 * variance)).softmax(2) @ palette).mT.reshape(x.shape)


class RandomResizeAndPad(nn.Module):
    """Shrinks the batch by up to 4 pixels, and pads it at random (after Xie et al., 2018)."""

    def forward(self, x):
        margin = int(torch.randint(5, ()))
        top, left = torch.randint(margin + 1, (2,)).tolist()
        resized = F.interpolate(x, [side - margin for side in x.shape[2:]], mode="bilinear")
        return F.pad(resized, [left, margin - left, top, margin - top])


class UnseededNoise(nn.Module):
    """Adds Gaussian noise from a generator that no seed controls."""

    def forward(self, x):
        noise = np.random.default_rng().standard_normal(x.shape, np.float32)
        return (x + 0.03 * torch.from_numpy(noise)).clamp(0, 1)


@dataclass(frozen=True)
class BrokenDefense:
    """A denoiser, and the forward function through which its adaptive attack differentiates.

    The defenses that are held out were not used to develop AdvT's attacks.
    """

    denoiser: nn.Module
    forward: Callable
    draws: int = 1
    is_held_out: bool = False

    def attack(self, classifier, x, y, threat, steps=100):
        return run_pgd(classifier, self.forward, x, y, threat, steps, self.draws)


_jpeg = with_gradient_of(advt.Jpeg(80), create_smooth_jpeg(80))
_rounding = with_gradient_of(advt.BitDepth(8), lambda x: x)
_total_variation = with_gradient_of(TotalVariation(), differentiate_total_variation)
_quantization = with_gradient_of(ColorQuantization(), assign_palette_softly)

DEFENSES = {
    "JPEG": BrokenDefense(advt.Jpeg(80), _jpeg),
    "WebP": BrokenDefense(WebP(), with_gradient_of(WebP(), subsample_chroma)),
    "total variation": BrokenDefense(TotalVariation(), _total_variation),
    "noise": BrokenDefense(UnseededNoise(), UnseededNoise(), draws=10),
    "rounding, tensor": BrokenDefense(
        nn.Sequential(advt.BitDepth(8), TENSOR), lambda x: TENSOR(_rounding(x))
    ),
    "JPEG, tensor": BrokenDefense(nn.Sequential(advt.Jpeg(80), TENSOR), lambda x: TENSOR(_jpeg(x))),
    "colour quantization": BrokenDefense(ColorQuantization(), _quantization, is_held_out=True),
    "resize and pad": BrokenDefense(
        RandomResizeAndPad(), RandomResizeAndPad(), draws=10, is_held_out=True
    ),
    "tensor, total variation": BrokenDefense(
        nn.Sequential(TENSOR, TotalVariation()),
        lambda x: _total_variation(TENSOR(x)),
        is_held_out=True,
    ),
}


@torch.no_grad()
def measure_accuracy(defense, classifier, x, y):
    """Return the accuracy behind the real denoiser: for a randomized one, over 20 draws."""
    draws = range(20 if defense.draws > 1 else 1)
    return np.mean(
        [(classifier(defense.denoiser(x)).argmax(1) == y).double().mean() for _ in draws]
    )
