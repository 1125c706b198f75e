"""The inputs that a model cannot answer for, beside those that the data's guard refuses."""

from hsidsl.runtime.bridges.conditional import ConditionalModel
from hsidsl.runtime.bridges.simulation import Simulator
from hsidsl.runtime.data import Inputs
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.inference.resolution import Regridding

CHUNK_VALUES = 2**22
LEAST_TOLERATED = 0.01  # standard deviations; interpolating from another grid can lose about this much


def refuse_unfamiliar(bridge: Simulator, inputs: Inputs) -> None:
    model, outside = bridge.model, Regridding(bridge, inputs.grid)
    if not (bridge.source and isinstance(model, ConditionalModel) and model.features):
        return
    tolerated = max(LEAST_TOLERATED, float(model.mean_square_error.max().sqrt()))
    step = max(CHUNK_VALUES // (inputs.grid.size * bridge.source.channels), 1)
    for first in range(0, len(inputs), step):
        given = outside.entering(inputs.take(slice(first, first + step)))
        # Modes that training never excited are clipped, which is harmless only if little is lost.
        clipped = (model.features.familiar(given) - given).nan_to_num()
        lost, noise = (
            clipped.square().flatten(1, -2).mean(1).sqrt(),
            model.features.untrained_noise(given),
        )
        if lost.max() > tolerated:
            case, channel = divmod(int(lost.argmax()), lost.shape[1])
            raise UserError(
                f"`{bridge.source.names[channel]}` of case {first + case} has a pattern that training "
                f"never saw, such as an offset or a new wave, of {lost.max():.2g} standard deviations. "
                "Check its units and axes, or train on data like it."
            )
        if noise.any():
            case, channel = divmod(int(noise.argmax()), noise.shape[1])
            size = f"{float(noise.max()) * bridge.source.scales[channel].unit:.2g}"
            raise UserError(
                f"`{bridge.source.names[channel]}` of case {first + case} is rougher than the training "
                f"data, like noise of standard deviation {size} from an instrument, rounding or "
                f"misplaced readings. Train with that noise: `noise = {size}`"
            )
