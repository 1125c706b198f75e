"""The usual surrogates for a flow: they predict the change over a step, and are trained through several."""

from collections.abc import Callable, Iterator

import peer_models
import torch
from torch import Tensor, nn


def fno(width: int) -> nn.Module:
    from neuralop import FNO

    return FNO((16, 16), 3, 1, width, positional_embedding=None)


def unet(width: int) -> nn.Module:
    return peer_models.UNet(3, width, 3, periodic=True)


Settings = tuple[Callable[[int], nn.Module], int, float, int]  # its width, rate, and steps trained through

# The first of each did best under `--tune`.
PEERS: dict[str, list[Settings]] = {
    "FNO": [(fno, 16, 1e-2, 1), (fno, 16, 1e-2, 2), (fno, 32, 5e-3, 2), (fno, 16, 3e-2, 2)],
    "U-Net": [(unet, 32, 3e-3, 2), (unet, 16, 3e-3, 2), (unet, 16, 1e-2, 2), (unet, 16, 3e-3, 4)],
}


def fitted(settings: Settings, flows: Tensor, seconds: float) -> Callable[[Tensor], Tensor]:
    """From flows (case, frame, x, y), shifted at random along x. It is shown the forcing's phase."""
    torch.manual_seed(0)
    kind, width, rate, through = settings
    model, size, change = kind(width).to(flows.device), flows.std(), flows.diff(dim=1).std()
    phase = (8 * torch.pi * torch.arange(flows.shape[-1]) / flows.shape[-1]).to(flows.device)

    def step(w: Tensor) -> Tensor:
        shown = torch.stack([w / size, phase.cos().expand_as(w), phase.sin().expand_as(w)], 1)
        return w + change * model(shown)[:, 0]

    def batches() -> Iterator[list[Tensor]]:
        while True:
            case, first = (torch.randint(n, (4, 1)) for n in (len(flows), flows.shape[1] - through))
            yield [flows[case, first + torch.arange(through + 1)].roll(int(torch.randint(64, ())), 2)]

    def loss(frames: Tensor) -> Tensor:
        w = frames[:, 0]
        return sum(((w := step(w)) - truth).flatten(1).norm(dim=1).mean() for truth in frames.unbind(1)[1:])

    peer_models.fit(model, loss, batches(), rate, seconds)
    return torch.no_grad()(step)
