"""Families that the user defines."""

import dataclasses
import pickle

import cloudpickle
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats
from support import assert_close

import jaxfit as jf

LOMAX = jf.Family(
    "lomax",
    {"scale": "positive", "shape": "positive"},
    logpdf=lambda x, scale, shape: np.log(shape / scale) - (shape + 1) * np.log1p(x / scale),
    logsf=lambda x, scale, shape: -shape * np.log1p(x / scale),
    support="nonnegative",
)


def test_a_density_and_one_tail_give_everything():
    ours, theirs = jf.distribution(LOMAX, scale=2, shape=[5.5, 1.5]), stats.lomax([5.5, 1.5], 0, 2)
    assert_allclose(ours.quantile(0.999), theirs.ppf(0.999), 1e-12)
    assert_allclose(ours.logcdf(1e-9), theirs.logcdf(1e-9), 1e-12)
    moments = np.array(ours.moments())
    assert_allclose(moments[:, 0], np.array(theirs.stats("mvsk"))[:, 0], 1e-9)
    assert_allclose(moments[:, 1], [4, np.nan, np.nan, np.nan])


def test_a_censored_fit_with_no_guess_in_any_unit():
    unit = 10.0 ** np.arange(-9, 10, 3)[:, None]
    x = stats.lomax.rvs(1.5, size=64, random_state=0) * unit
    seen = {"sample": np.minimum(x, 9 * unit), "right_censored": x > 9 * unit}
    fit, built_in = (jf.fit_distribution(family, **seen) for family in (LOMAX, "genpareto"))
    scale, xi = built_in.params.values()
    assert_close(fit.params, {"scale": scale / xi, "shape": 1 / xi})
    assert_allclose(fit.loglik, built_in.loglik)


def test_a_family_of_counts():
    def logpmf(k, rate):
        return k * np.log(rate) - rate - special.gammaln(k + 1)

    family = jf.Family(
        "counts",
        {"rate": "positive"},
        logpmf,
        logcdf=lambda k, rate: jf.special.log_gammaincc(k + 1, rate),
        support="counts",
        guess=lambda sample: (sample.mean(np.sqrt(sample.values)) ** 2,),
    )
    assert_allclose(jf.fit_distribution(family, [0, 3, 4, 9]).params["rate"], 4)
    assert_allclose(jf.distribution(family, rate=4).moments(), [4, 4, 0.5, 0.25], 1e-10)
    assert_allclose(jf.distribution(family, rate=1e5).moments()[:2], 1e5, 1e-6)


def test_a_changed_closure_is_never_answered_from_old_code():
    power = [1.0]
    family = jf.Family(
        "stretched",
        {"rate": "positive"},
        lambda x, rate: np.log(rate) - rate * x ** power[0],
        support=(0, None),
        guess=lambda sample: (1.0,),
    )
    first = jf.fit_distribution(family, [1, 3])
    with pytest.raises(ValueError, match="give its Family a logcdf or a logsf"):
        first.cdf(1)
    power[0] = 2.0
    assert_allclose(
        [first.params["rate"], jf.fit_distribution(family, [1, 3]).params["rate"]], [0.5, 0.2]
    )
    with pytest.raises(RuntimeError, match="has changed"):
        first.pdf(1)


def shifted(origin):
    """A normal family of unit spread, whose mean is mu and the first item of a list."""
    return jf.Family(
        "shifted",
        {"mu": "real"},
        lambda x, mu: -((x - origin[0] - mu) ** 2) / 2,
        guess=lambda sample: (0.0,),
    )


def test_families_that_differ_in_a_constant_do_not_share_code():
    # The bytes of both numbers hold the text "0x", as an address does.
    for origin in (139.75, 147.75):
        assert_allclose(jf.fit_distribution(shifted([origin]), [1, 3]).params["mu"], 2 - origin)


def test_families_that_differ_in_a_callback_do_not_share_code():
    def calling(level):
        def logpdf(x, mu):
            kind = jax.typeof(x)
            return mu + jax.pure_callback(
                lambda x: np.full_like(x, level), kind, x, vmap_method="expand_dims"
            )

        return jf.Family("calling", {"mu": "real"}, logpdf)

    found = [jf.distribution(calling(level), mu=0) for level in (0, 1, 0)]
    assert found[0].family == found[2].family != found[1].family


@pytest.mark.exhaustive
def test_under_jit_a_family_is_not_run_through_an_equal_one_that_has_since_changed():
    def estimate(family):
        return lambda sample: jf.fit_distribution(family, sample, search=False).params["mu"]

    origin, sample = [5.0], np.array([1.0, 3.0])
    jax.eval_shape(estimate(shifted(origin)), sample)
    origin[0] = 7.0
    for size in (1, 40):
        assert_allclose(jax.jit(estimate(shifted([5.0])))(np.tile(sample, size)), -3, 1e-5)
        assert_allclose(jax.grad(estimate(shifted([5.0])))(sample), 0.5, 1e-5)


def test_a_copy_of_a_built_in_family_fits_as_the_original():
    sample, copy = [1.0, 2.5, 4.0], dataclasses.replace(jf.families["exponential"], name="copy")
    assert_close(jf.fit_distribution(copy, sample).params, {"rate": 0.4})


def test_a_changed_copy_of_a_built_in_family_is_not_pickled_as_the_original():
    narrow = dataclasses.replace(jf.families["exponential"], support=(0, 5))
    assert pickle.loads(cloudpickle.dumps(narrow)).support == (0, 5)


@pytest.mark.parametrize("names", [("mean", "sd"), ("sd", "mean")])
def test_moments_are_chosen_by_what_the_parameters_do_whatever_their_names(names):
    sample = np.random.default_rng(0).lognormal(1, 0.5, 80)

    def spread(logpdf, moments):
        parameters = dict(zip(names, ("real", "positive"), strict=True))
        family = jf.Family("own", parameters, logpdf, moments=moments, guess=lambda _: (1.0, 1.0))
        fit = jf.fit_distribution(family, sample, method="moments", fixed={names[0]: 0.9})
        assert fit.ok
        return fit.params[names[1]]

    def of_lognormal(m, s):
        mean = np.exp(m + s**2 / 2)
        return mean, mean**2 * np.expm1(s**2), s, s

    # The spread of a lognormal moves its mean, and that of a normal does not.
    found = spread(lambda x, m, s: stats.norm.logpdf(np.log(x), m, s) - np.log(x), of_lognormal)
    assert_allclose(found, np.sqrt(2 * (np.log(sample.mean()) - 0.9)))
    found = spread(lambda x, m, s: stats.norm.logpdf(x, m, s), lambda m, s: (m, s**2, 0, 0))
    assert_allclose(found, sample.std(ddof=1))


@pytest.mark.exhaustive
def test_a_mean_that_only_quadrature_gives_is_seen_to_be_fixed():
    family = jf.Family(
        "own",
        {"m": "positive", "k": "positive"},
        lambda x, m, k: stats.gamma.logpdf(x, k, scale=m / k),
        logcdf=lambda x, m, k: jf.special.log_gammainc(k, k * x / m),
        support="positive",
    )
    sample = np.random.default_rng(0).gamma(3, 1, 80)
    fit = jf.fit_distribution(family, sample, method="moments", fixed={"m": 3})
    assert_allclose(fit.params["k"], 9 / sample.var(ddof=1), 1e-6)


@pytest.mark.exhaustive
def test_the_shape_of_a_family_with_a_threshold_is_known_under_any_name():
    parameters = {"shape": "positive", "k": "positive", "loc": "real"}
    renamed = dataclasses.replace(jf.families["weibull3"], parameters=parameters)
    sample = 10 + np.random.default_rng(0).exponential(2, 40)
    fit = jf.fit_distribution(renamed, sample, fixed={"k": 1})
    assert fit.status == jf.Status.AT_BOUND
    assert_close(fit.params, {"loc": sample.min(), "shape": sample.mean() - sample.min()})


def test_wrong_definitions():
    with pytest.raises(ValueError, match="Did you mean 'positive'"):
        jf.Family("wrong", {"rate": "postive"}, lambda x, rate: x)
    with pytest.raises(ValueError, match=r"takes the parameters as \('b', 'a'\)"):
        jf.Family("wrong", {"a": "real", "b": "real"}, lambda x, b, a: x)
    wrong = jf.Family("wrong", {"rate": "positive"}, lambda x, rate: x, guess=lambda s: s.mean())
    with pytest.raises(TypeError, match="guess of wrong must return a tuple of 1"):
        jf.fit_distribution(wrong, [1, 2])
