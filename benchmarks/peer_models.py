"""Other libraries' models, trained as their own examples do: AdamW, a cosine decay, and their own losses."""

import math
import time
from collections.abc import Callable, Iterator

import torch
from torch import Tensor, nn

from hsidsl.runtime.data import Pairs

BATCH = 8
WARMUP = 0.03  # of the time

Predictor = Callable[[Tensor], Tensor]  # standardised fields, channels last
Loss = Callable[[Tensor, Tensor], Tensor]  # of inputs and targets, channels first


def batches(train: Pairs, sides: tuple[str, str]) -> Iterator[list[Tensor]]:
    while True:
        for indices in torch.randperm(len(train)).split(BATCH):
            yield [train.take(indices, side).movedim(-1, 1).contiguous() for side in sides]


def fit(model: nn.Module, loss: Loss, data: Iterator[list[Tensor]], rate: float, seconds: float) -> None:
    optimiser, started = torch.optim.AdamW(model.parameters(), rate, weight_decay=1e-4), time.perf_counter()
    while (share := (time.perf_counter() - started) / seconds) < 1:
        optimiser.param_groups[0]["lr"] = rate * min(share / WARMUP, 1) * (1 + math.cos(math.pi * share)) / 2
        optimiser.zero_grad()
        loss(*next(data)).backward()
        optimiser.step()
    model.eval()


def fno(
    data: Iterator[list[Tensor]], size: tuple[int, int], rate: float, seconds: float, device: torch.device
) -> Predictor:
    """neuraloperator's FNO as a regression. `size` is its width and modes."""
    from neuralop import FNO, LpLoss

    width, modes = size
    model, relative = FNO((modes, modes), 1, 1, width).to(device), LpLoss(d=2, p=2, reduction="mean")
    fit(model, lambda x, y: relative(model(x), y), data, rate, seconds)
    return lambda given: model(given.movedim(-1, 1).contiguous()).movedim(1, -1)


def flow_matching(
    data: Iterator[list[Tensor]], size: tuple[int, ...], rate: float, seconds: float, device: torch.device
) -> Predictor:
    """torchcfm's U-Net, flowing from noise to the target and shown the input. `size` is its multipliers."""
    from torchcfm import ConditionalFlowMatcher
    from torchcfm.models.unet.unet import UNetModel

    matcher = ConditionalFlowMatcher()
    model = UNetModel(64, 2, 32, 1, num_res_blocks=1, attention_resolutions=(8,), channel_mult=size).to(
        device
    )

    def loss(x: Tensor, y: Tensor) -> Tensor:
        t, state, velocity = matcher.sample_location_and_conditional_flow(torch.randn_like(y), y)
        return (model(t, torch.cat([state, x], 1)) - velocity).square().mean()

    def mean(given: Tensor) -> Tensor:
        """z + v(0, z) is the conditional mean for any z, so it is nearer the truth than a draw would be."""
        x = given.movedim(-1, 1).contiguous()
        noises = [sign * z for z in torch.randn(2, *x.shape, device=device) for sign in (1, -1)]
        ends = [z + model(x.new_zeros(len(x)), torch.cat([z, x], 1)) for z in noises]
        return torch.stack(ends).mean(0).movedim(1, -1)

    fit(model, loss, data, rate, seconds)
    return mean
