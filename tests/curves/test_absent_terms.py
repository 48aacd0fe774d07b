"""Maps of many peaks, where some pixels lack some of them."""

import numpy as np
import pytest
from scipy import optimize

import jaxfit as jf

X, CENTRES, NOISE = np.linspace(0, 100, 300), np.linspace(10, 90, 8), 0.02
MODEL = " + ".join(f"a{i}*exp(-(x - m{i})^2/(2*s{i}^2))" for i in range(8)) + " + c"
NAMES = [f"{name}{i}" for i in range(8) for name in "ams"]


def peaks(x, background, *params):
    a, m, s = np.reshape(params, (-1, 3)).T
    return background + np.exp(-((x[:, None] - m) ** 2) / (2 * s**2)) @ a


@pytest.mark.filterwarnings("ignore::jaxfit.FitWarning")
@pytest.mark.parametrize("search", [None, False])
@pytest.mark.parametrize("narrowest", [0.5, 0.05, 0], ids="width>={}".format)
def test_the_other_peaks_keep_their_errors(narrowest, search):
    """If its width may be less than the spacing of x, an absent peak becomes a spike of noise."""
    rng, shape = np.random.default_rng(0), (48, 8)
    present = rng.random(shape) > 0.1
    heights, centres = rng.uniform(0.5, 1.5, shape) * present, rng.normal(CENTRES, 0.5, shape)
    truth = np.stack([heights, centres, rng.uniform(1.5, 2.5, shape)], -1)
    y = rng.normal([peaks(X, 0.1, *one) for one in truth], NOISE)
    start = np.ravel([(1, m, 2) for m in CENTRES])
    bounds = [ends for m in CENTRES for ends in [(0, np.inf), (m - 3, m + 3), (narrowest, 5)]]
    fit = jf.fit_curve(
        MODEL,
        X,
        y,
        start=dict(zip(NAMES, start, strict=True), c=0),
        bounds=dict(zip(NAMES, bounds, strict=True)),
        search=search,
    )
    found, errors = (
        np.transpose([part[name] for name in NAMES]).reshape(truth.shape)
        for part in (fit.params, fit.stderr)
    )
    assert (fit.status[present.all(1)] == jf.Status.OK).all()
    assert (fit.status <= jf.Status.UNIDENTIFIED).all()
    assert np.isnan(errors[found[..., 0] == 0]).all()
    assert np.isfinite(errors[present]).all()
    assert np.std((found - truth)[present] / errors[present]) == pytest.approx(1, abs=0.1)
    assert fit.iterations.max() < 300

    ratios = []
    for row in np.flatnonzero(~present.all(1)):
        _, cov = optimize.curve_fit(peaks, X, y[row], [0.1, *truth[row, present[row]].ravel()])
        ratios += [*errors[row, present[row]].ravel() / np.sqrt(np.diag(cov))[1:]]
    # A faint peak that noise suggests beside a real one can only widen the errors of that.
    assert min(ratios) > 0.93
    assert np.quantile(ratios, 0.9) < 1.05
