"""The usual models, trained as their libraries' examples do: AdamW, a cosine decay, and their own losses."""

import math
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from hsidsl.runtime.data import Pairs
from hsidsl.runtime.precision import fast_dtype

WARMUP = 0.03  # of the time

Predictor = Callable[[Tensor], Tensor]  # standardised fields, channels last
Loss = Callable[[Tensor, Tensor], Tensor]  # of inputs and targets, channels first


Batches = Iterator[list[Tensor]]


class Task(NamedTuple):
    seconds: float
    device: torch.device
    periodic: bool


def batches(train: Pairs, sides: tuple[str, str], batch: int) -> Iterator[list[Tensor]]:
    while True:
        for indices in torch.randperm(len(train)).split(batch):
            yield [train.take(indices, side).movedim(-1, 1).contiguous() for side in sides]


def fit(model: nn.Module, loss: Loss, data: Batches, rate: float, seconds: float, clip: bool = False) -> None:
    optimiser, started = torch.optim.AdamW(model.parameters(), rate, weight_decay=1e-4), time.perf_counter()
    while (share := (time.perf_counter() - started) / seconds) < 1:
        optimiser.param_groups[0]["lr"] = rate * min(share / WARMUP, 1) * (1 + math.cos(math.pi * share)) / 2
        optimiser.zero_grad()
        loss(*next(data)).backward()
        if clip:
            nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimiser.step()
    model.eval()


class UNet(nn.Module):
    """Residual blocks on some levels, in the same precision as our own network."""

    def __init__(self, inputs: int, width: int, levels: int, periodic: bool) -> None:
        super().__init__()

        def conv(inputs: int, outputs: int) -> nn.Module:
            return nn.Conv2d(inputs, outputs, 3, padding=1, padding_mode="circular" if periodic else "zeros")

        widths = [width, *[2 * width] * (levels - 1)]
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.GELU(), conv(n, n), nn.GELU(), conv(n, n)) for n in [*widths, *widths[-2::-1]]
        )
        self.down = nn.ModuleList(nn.Conv2d(a, b, 2, 2) for a, b in zip(widths, widths[1:], strict=False))
        self.up = nn.ModuleList(nn.Conv2d(b, a, 1) for a, b in zip(widths, widths[1:], strict=False))
        self.lift, self.project = conv(inputs, width), conv(width, 1)

    def forward(self, x: Tensor) -> Tensor:
        dtype, skips, bottom = fast_dtype(x.device), [], len(self.down)
        with torch.autocast(x.device.type, dtype, dtype != torch.float32):
            h = self.lift(x.contiguous(memory_format=torch.channels_last))
            for block, down in zip(self.blocks, self.down, strict=False):
                skips.append(h := h + block(h))
                h = down(h)
            h = h + self.blocks[bottom](h)
            for block, up in zip(self.blocks[bottom + 1 :], reversed(self.up), strict=True):
                h = skips.pop() + functional.interpolate(up(h), scale_factor=2)
                h = h + block(h)
        return self.project(h.float())


def placed(x: Tensor) -> Tensor:
    """With four channels that tell a convolution where it is, as a forcing or a wall needs."""
    angles = 2 * math.pi * torch.arange(x.shape[-1], device=x.device) / x.shape[-1]
    waves = torch.stack([angles.cos(), angles.sin()])[:, None].expand(-1, x.shape[-1], -1)
    return torch.cat([x, torch.cat([waves, waves.mT]).expand(len(x), -1, -1, -1)], 1)


def regression(model: Callable[[Tensor], Tensor]) -> tuple[Loss, Predictor]:
    def relative(x: Tensor, y: Tensor) -> Tensor:
        return ((model(x) - y).flatten(1).norm(dim=1) / y.flatten(1).norm(dim=1)).mean()

    return relative, lambda given: model(given.movedim(-1, 1).contiguous()).movedim(1, -1)


def fno(data: Batches, task: Task, rate: float, width: int, modes: int) -> Predictor:
    """neuraloperator's FNO as a regression."""
    from neuralop import FNO

    model = FNO((modes, modes), 1, 1, width).to(task.device)
    loss, predict = regression(model)
    fit(model, loss, data, rate, task.seconds)
    return predict


def unet(data: Batches, task: Task, rate: float, width: int, levels: int) -> Predictor:
    model = UNet(5, width, levels, task.periodic).to(task.device)
    loss, predict = regression(lambda x: model(placed(x)))
    fit(model, loss, data, rate, task.seconds)
    return predict


def diffusion(data: Batches, task: Task, rate: float, width: int, levels: int, noise: float) -> Predictor:
    """That U-Net as a denoiser, scaled as by Karras et al. (2022). `noise` is its median in training."""
    model = UNet(7, width, levels, task.periodic).to(task.device)

    def denoised(x: Tensor, noisy: Tensor, sigma: Tensor) -> Tensor:
        size = (1 + sigma**2).sqrt()
        shown = torch.cat([placed(x), noisy / size, (sigma.log() / 4).expand_as(x)], 1)
        return noisy / size**2 + sigma / size * model(shown)

    def loss(x: Tensor, y: Tensor) -> Tensor:
        sigma = noise * (1.2 * torch.randn_like(y[:, :, :1, :1])).exp()
        return ((denoised(x, y + sigma * torch.randn_like(y), sigma) - y).square() * (1 + sigma**-2)).mean()

    def mean(given: Tensor) -> Tensor:
        """Denoising from high noise is nearer the truth than a draw would be, and opposite noises cancel."""
        x = given.movedim(-1, 1).contiguous()
        z, estimate = torch.randn_like(x), torch.zeros_like(x)
        for sigma in x.new_tensor([80, 10 * noise]).view(-1, 1, 1, 1, 1):
            estimate = sum(denoised(x, estimate + sign * sigma * z, sigma) for sign in (1, -1)) / 2
        return estimate.movedim(1, -1)

    fit(model, loss, data, rate, task.seconds, clip=True)  # or long runs diverge at the short ones' best rate
    return mean


def flow_matching(data: Batches, task: Task, rate: float, levels: int) -> Predictor:
    """torchcfm's U-Net, flowing from noise to the target and shown the input."""
    from torchcfm import ConditionalFlowMatcher
    from torchcfm.models.unet.unet import UNetModel

    matcher, multipliers = ConditionalFlowMatcher(), (1, 1, 2, 2, 2, 2)[:levels]
    model = UNetModel(64, 2, 32, 1, num_res_blocks=1, attention_resolutions=(8,), channel_mult=multipliers)

    def loss(x: Tensor, y: Tensor) -> Tensor:
        t, state, velocity = matcher.sample_location_and_conditional_flow(torch.randn_like(y), y)
        return (model(t, torch.cat([state, x], 1)) - velocity).square().mean()

    def mean(given: Tensor) -> Tensor:
        """z + v(0, z) is the conditional mean for any z, so it is nearer the truth than a draw would be."""
        x = given.movedim(-1, 1).contiguous()
        noises = [sign * z for z in torch.randn(2, *x.shape, device=x.device) for sign in (1, -1)]
        ends = [z + model(x.new_zeros(len(x)), torch.cat([z, x], 1)) for z in noises]
        return torch.stack(ends).mean(0).movedim(1, -1)

    fit(model.to(task.device), loss, data, rate, task.seconds)
    return mean
