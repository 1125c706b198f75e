"""Whether a channel's tails are heavy enough for a warp to pay, and which."""

import numpy as np

from hsidsl.runtime.fields.survey import Survey
from hsidsl.runtime.fields.warps import Warp

FEWEST_CASES = 20
LEAST_GAIN = 0.15  # nats a value; a logarithm with a standard deviation of 0.45 gains that
FEW = 0.05  # of the cases
HEAVY_SHARE = 0.4  # of the variance, held by those few; for one Gaussian number a case it is 0.28
SHARPER_PEAKS = 1.03  # the power of a case's size by which its peak grows; sinh of a smooth field has 1.06
FAINT = 0.02  # of the usual size; a network's own errors are about as large
CALM_WIDTHS = 80  # times a calm case's size; at 20, draws for the largest cases overshot tenfold


def find_warp(survey: Survey) -> Warp:
    if len(survey.lows) < FEWEST_CASES:
        return Warp()
    if survey.lows.min() > 0 and _is_multiplicative(survey):
        return Warp("log")
    if not _few_cases_dominate(survey):
        return Warp()
    if not _only_amplitudes_vary(survey):
        return fitted_asinh(survey)
    # A warp bends such fields' linear relations and blurs the large cases, so it is the mildest that keeps
    # the calm ones in sight. Short of that need, the local scale serves them better.
    origin, sizes = _sizes(survey)
    calm = float(np.quantile(sizes[sizes > 0], 0.25))
    return Warp("asinh", origin, CALM_WIDTHS * calm) if calm < FAINT * np.sqrt(np.mean(sizes**2)) else Warp()


def fitted_asinh(survey: Survey) -> Warp:
    """Linear for the values of a typical case, so that only the large ones are drawn in."""
    origin, sizes = _sizes(survey)
    typical = float(np.median(sizes[sizes > 0])) if sizes.any() else 1.0
    return Warp("asinh", origin, 3 * typical if survey.scalar else typical)  # one number is no whole range


def _is_multiplicative(survey: Survey) -> bool:
    """Its logarithm is far nearer to Gaussian, and has the longer reach upwards.

    A plume on a background of nearly 0 passes the first test alone. Its logarithm would be all background.
    """
    values = survey.values / survey.values.max()
    logs = np.log(values.clip(1e-300))
    if not logs.std():
        return False
    gain = np.log(values.std() / logs.std()) - logs.mean()
    low, middle, high = np.quantile(logs, [0.01, 0.5, 0.99])
    return bool(
        gain > LEAST_GAIN and high - middle > 0.75 * (middle - low) and _tops_vary(survey, logs.std())
    )


def _tops_vary(survey: Survey, spread: float) -> bool:
    """A boundary layer's logarithm spans decades too, but all its cases reach nearly the same height."""
    return bool(np.log(survey.highs).std() > 0.1 * spread)


def _few_cases_dominate(survey: Survey) -> bool:
    # Cases that rest on a bound are left out, or any rare event would count as a heavy tail.
    sizes = _sizes(survey)[1]
    energies = np.sort(sizes[sizes > 0]) ** 2
    if len(energies) < FEWEST_CASES // 2:
        return False
    share = energies[-max(round(FEW * len(energies)), 1) :].sum() / energies.sum()
    return bool(share > HEAVY_SHARE + 0.8 / np.sqrt(len(energies)))  # beyond what chance gives a small set


def _only_amplitudes_vary(survey: Survey) -> bool:
    """Signed fields whose large cases are shaped like the others."""
    origin, sizes = _sizes(survey)
    if survey.scalar or survey.lows.min() >= 0 or survey.highs.max() <= 0:
        return False
    peaks, sizes = np.maximum(survey.highs - origin, origin - survey.lows)[sizes > 0], sizes[sizes > 0]
    growth = np.polyfit(np.log(sizes), np.log(peaks), 1)[0]
    return bool(growth < SHARPER_PEAKS)


def _sizes(survey: Survey) -> tuple[float, np.ndarray]:
    """The middle of the values, and each case's root-mean-square distance from it."""
    origin = float(np.median(survey.values))
    return origin, np.hypot(survey.means - origin, survey.stds)
