"""The parts of a bridge's model that are chosen to suit its data and its device. A run keeps its own."""

from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from hsidsl.runtime.bridges.state_space import StateSpace
from hsidsl.runtime.data.transforming import Transforms
from hsidsl.runtime.domains import Grid, power_spectrum, wave_numbers

ROUGH_SHARE = 0.01  # of the target's variance, in the grid's finest octave
MOST_KRIGED = 1024
FAINT = 1e-5  # standard deviations of white noise, which would drown a faint mode
FAINT_SHARE = 0.1  # of the modes


@dataclass(frozen=True)
class Design:
    width: int | None = None
    depth: int | None = None
    widest: int | None = None  # that many channels may make the default network
    perceptron: bool = False  # in place of the default network, which needs a grid to work on
    patch: int | None = None  # the side of the patches on which μ's first level works
    flow: bool = False  # show the gradient of the inverse Laplacian, as the velocity is of the vorticity
    kriging: bool = False
    faint: tuple[int, ...] = ()  # the source's channels whose spectrum falls to the level of rounding
    smooth: bool = False  # every channel of the target does
    flagged: bool = False  # μ is told how each case was turned
    transforms: Transforms = field(default_factory=dict)  # the channels that are not plainly standardised
    stepping: bool = False  # the target is a later state of the source, and may be fed back in
    drifting: bool = False  # its history never comes back to where it was, and so has no climate
    centres: int = 0  # the training cases that μ's emulator keeps
    format_2_denoiser: bool = False  # set by the migration alone


def choose(space: StateSpace, given: Tensor | None, wanted: Tensor, network: Design) -> Design:
    """From a few clean training pairs. A rough target gets a level at full resolution, and readings that lie
    far apart lose one."""
    grid, source = space.grid, space.source
    if source is None or given is None or not space.informative or not grid.regular:
        return network
    periodic, power = any(axis.periodic for axis in grid.axes), _power(wanted, grid)
    # Values that are only copied across the grid leave modes empty too.
    whole = not (network.perceptron or space.target.spaces.copies or all(space.target.scalar))
    network = replace(network, flagged=True, smooth=whole and bool(_fades(power, grid).all()))
    if source.readings:
        far_apart = grid.ndim == 2 and grid.size >= max(4**2 * source.readings, 96**2)
        return replace(
            network, patch=4 if far_apart else None, flow=periodic, kriging=source.readings <= MOST_KRIGED
        )

    finest = wave_numbers(grid) * min(axis.spacing for axis in grid.axes) > torch.pi / 2
    rough = grid.ndim == 2 and bool((power[finest].sum(0) > ROUGH_SHARE * power.sum((0, 1))).any())
    fades = _fades(_power(given, grid), grid)
    whitened = periodic and not (source.gappy or network.stepping)
    faint = [c for c in source.continuous if whitened and fades[c] and source.noise[c] < FAINT]
    return replace(network, patch=1 if rough else None, flow=periodic, faint=tuple(faint))


def _fades(power: Tensor, grid: Grid) -> Tensor:
    """Whether each channel has many faint modes."""
    return (power * grid.size < FAINT**2).flatten(0, -2).float().mean(0) > FAINT_SHARE


def _power(x: Tensor, grid: Grid) -> Tensor:
    return power_spectrum((x - x.nanmean(0)).nan_to_num(), grid).mean(0).cpu()
