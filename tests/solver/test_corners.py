"""Optima at a corner of the objective, as where the best breakpoint lies on a data point."""

import jax
import numpy as np
import pytest
from scipy import optimize

import jaxfit as jf

X = np.linspace(0, 10, 40)
NOISE = np.random.default_rng(1).normal(0, 0.5, (100, 40))
START = {"a": 1.0, "b": 1.0, "c": -2.0, "k": 4.3}


def hinge(x, a, b, c, k):
    return a + b * x + c * np.maximum(x - k, 0)


Y = hinge(X, **START) + NOISE


def squares_at_knots(y, *knots):
    design = np.column_stack([np.ones_like(X), X, *(np.maximum(X - k, 0) for k in knots)])
    return np.sum((design @ np.linalg.lstsq(design, y)[0] - y) ** 2)


def on_a_point(knots):
    return abs(np.asarray(knots)[:, None] - X).min(1) < 1e-6


def assert_knots_are_best(fit, y, *knots):
    assert (fit.status == jf.Status.OK).all()
    assert all(np.isfinite(errors).all() for errors in fit.stderr.values())
    assert np.all([on_a_point(one) for one in knots], 0).any()
    for one, rss, at in zip(y, fit.rss, np.transpose(knots), strict=True):
        assert rss == pytest.approx(squares_at_knots(one, *at), rel=1e-8)
        for step in np.vstack([np.eye(len(at)), -np.eye(len(at))]):
            assert squares_at_knots(one, *(at + 1e-4 * step)) >= rss * (1 - 1e-9)


@pytest.mark.parametrize(
    "model",
    [
        "a + b*x + c*max(x - k, 0)",
        "a + b*x + c*(x - k + abs(x - k))/2",
        lambda x, a, b, c, k: np.where(x < k, a + b * x, a + b * x + c * (x - k)),
        lambda x, a, b, c, k: a + b * x + c * (np.clip(x, k, None) - k),
        lambda x, a, b, c, k: a + b * x + c * jax.nn.relu(x - k),
    ],
    ids=["max", "abs", "where", "clip", "relu"],
)
def test_a_knot_on_a_data_point_is_an_optimum(model):
    fit = jf.fit_curve(model, X, Y, start=START)
    assert_knots_are_best(fit, Y, fit.params["k"])


def test_a_corner_that_no_one_parameter_crosses():
    fit = jf.fit_curve("min(a + b*x, c + d*x)", X, Y, start={"a": 1, "b": 1, "c": 9, "d": -1})
    a, b, c, d = (fit.params[name] for name in "abcd")
    assert_knots_are_best(fit, Y, (c - a) / (b - d))


def test_two_knots_on_data_points():
    y = hinge(X, 1, 1, -2, X[11]) + 2 * np.maximum(X - X[27], 0) + 2 * NOISE
    start = START | {"k": 2.8, "d": 2, "m": 7}
    fit = jf.fit_curve("a + b*x + c*max(x - k, 0) + d*max(x - m, 0)", X, y, start=start)
    assert_knots_are_best(fit, y, fit.params["k"], fit.params["m"])


def test_the_errors_are_those_of_one_side_of_the_corner():
    fit = jf.fit_curve(hinge, X, Y, start=START)
    row = np.argmax(on_a_point(fit.params["k"]))
    c, k = fit.params["c"][row], fit.params["k"][row]
    sides = []
    for share in (0, 0.5, 1):
        beyond = np.where(abs(X - k) < 1e-6, share, k < X)
        slopes = np.column_stack([np.ones_like(X), X, np.maximum(X - k, 0), -c * beyond])
        sides.append(np.linalg.inv(slopes.T @ slopes) * fit.rss[row] / 36)
    assert any(np.allclose(fit.cov[row], side, rtol=1e-4) for side in sides)


def test_a_corner_in_any_units():
    start = {"a": 1e-12 - 1.7e-6, "b": 1e-15, "c": -2e-15, "k": 1.7e9 + 4300}
    fit = jf.fit_curve(hinge, 1.7e9 + 1e3 * X, 1e-12 * Y, start=start)
    assert fit.ok.all()
    for one, rss, k in zip(Y, fit.rss * 1e24, (fit.params["k"] - 1.7e9) / 1e3, strict=True):
        assert min(squares_at_knots(one, k + step) for step in (-1e-3, 1e-3)) >= rss * (1 - 1e-8)


def test_a_corner_on_a_bound():
    fit = jf.fit_curve(hinge, X, Y, start=START, bounds={"b": (0, 1)})
    assert fit.ok.all()
    rows = np.flatnonzero(on_a_point(fit.params["k"]) & (fit.status == jf.Status.AT_BOUND))
    assert len(rows)
    for row in rows:
        design = np.column_stack([np.ones_like(X), X, np.maximum(X - fit.params["k"][row], 0)])
        best = optimize.lsq_linear(design, Y[row], ([-np.inf, 0, -np.inf], [np.inf, 1, np.inf]))
        assert fit.rss[row] == pytest.approx(2 * best.cost, rel=1e-7)


@pytest.mark.parametrize(
    "options", [{"loss": "huber", "loss_scale": 0.5}, {"loss": "tukey"}, {"errors": "poisson"}]
)
def test_a_corner_under_other_losses(options):
    counts = np.random.default_rng(0).poisson(3 + hinge(X, **START), Y.shape)
    y = counts if "errors" in options else Y
    fit = jf.fit_curve(hinge, X, y, start=START | {"a": 4}, **options)
    assert fit.ok.all()
    rows = on_a_point(fit.params["k"])
    assert rows.any()
    start = {name: fit.params[name][rows] for name in "abc"}
    if "loss" in options:
        options = options | {"loss_scale": fit.loss_scale[rows]}
    for step in (-1e-3, 0, 1e-3):
        fixed = {"k": fit.params["k"][rows] + step}
        held = jf.fit_curve(hinge, X, y[rows], start=start, fixed=fixed, **options)
        assert (held.objective >= fit.objective[rows] * (1 - 1e-7)).all()


def test_a_corner_in_a_likelihood():
    def loglik(data, a, b, c, k, s):
        return -np.log(s) - (data["y"] - hinge(data["x"], a, b, c, k)) ** 2 / (2 * s**2)

    fit = jf.fit_likelihood(loglik, {"x": X, "y": Y}, start=START | {"s": 0.5})
    assert fit.ok.all()
    assert on_a_point(fit.params["k"]).any()
    best = [squares_at_knots(y, k) for y, k in zip(Y, fit.params["k"], strict=True)]
    np.testing.assert_allclose(fit.params["s"] ** 2 * len(X), best, rtol=1e-4)


@pytest.mark.filterwarnings("ignore::jaxfit.FitWarning")
def test_a_model_with_corners_can_still_lack_an_optimum():
    start = {"a": 5, "k": 0.1, "c": -4}
    fit = jf.fit_curve("max(a*exp(k*x) + c, -100)", X, 1 + 2 * X, start=start)
    assert fit.status == jf.Status.NO_OPTIMUM


def test_a_small_change_in_y_leaves_the_knot_on_its_point():
    def parameters(y):
        return jf.fit_curve(hinge, X, y, start=START, search=False).params

    knots = parameters(Y)["k"]
    row = np.argmax(on_a_point(knots))
    changes = jax.jvp(parameters, (Y[row],), (NOISE[0],))[1]
    design = np.column_stack([np.ones_like(X), X, np.maximum(X - knots[row], 0)])
    expected = [*np.linalg.lstsq(design, NOISE[0])[0], 0]
    np.testing.assert_allclose([changes[name] for name in "abck"], expected, atol=2e-4)
