"""The usual surrogates for a flow: they predict the change over a step, and are trained through several."""

from collections.abc import Callable, Iterator

import peer_models
import torch
from torch import Tensor, nn
from torch.nn import functional

from hsidsl.runtime.precision import fast_dtype


def fno(width: int) -> nn.Module:
    from neuralop import FNO

    return FNO((16, 16), 3, 1, width, positional_embedding=None)


class UNet(nn.Module):
    """Three levels of periodic residual blocks, in the same precision as our own network."""

    def __init__(self, width: int) -> None:
        super().__init__()

        def conv(inputs: int, outputs: int) -> nn.Module:
            return nn.Conv2d(inputs, outputs, 3, padding=1, padding_mode="circular")

        widths = [width, 2 * width, 2 * width]
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.GELU(), conv(n, n), nn.GELU(), conv(n, n)) for n in [*widths, *widths[1::-1]]
        )
        self.down = nn.ModuleList(nn.Conv2d(a, b, 2, 2) for a, b in zip(widths, widths[1:], strict=False))
        self.up = nn.ModuleList(nn.Conv2d(b, a, 1) for a, b in zip(widths, widths[1:], strict=False))
        self.lift, self.project = conv(3, width), conv(width, 1)

    def forward(self, x: Tensor) -> Tensor:
        dtype, skips = fast_dtype(x.device), []
        with torch.autocast(x.device.type, dtype, dtype != torch.float32):
            h = self.lift(x.contiguous(memory_format=torch.channels_last))
            for block, down in zip(self.blocks, self.down, strict=False):
                skips.append(h := h + block(h))
                h = down(h)
            h = h + self.blocks[2](h)
            for block, up in zip(self.blocks[3:], reversed(self.up), strict=True):
                h = skips.pop() + functional.interpolate(up(h), scale_factor=2)
                h = h + block(h)
        return self.project(h.float())


Settings = tuple[Callable[[int], nn.Module], int, float, int]  # its width, rate, and steps trained through

# The first of each did best under `--tune`.
PEERS: dict[str, list[Settings]] = {
    "FNO": [(fno, 16, 1e-2, 1), (fno, 16, 1e-2, 2), (fno, 32, 5e-3, 2), (fno, 16, 3e-2, 2)],
    "U-Net": [(UNet, 32, 3e-3, 2), (UNet, 16, 3e-3, 2), (UNet, 16, 1e-2, 2), (UNet, 16, 3e-3, 4)],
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
