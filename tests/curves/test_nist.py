"""NIST's certified problems, from their own starts and from none."""

import numpy as np
import pytest
from support import assert_close, reference_cases

import jaxfit as jf


@pytest.mark.parametrize("case", reference_cases("nist.json", "model"))
def test_nist(case):
    x = case["x"] if "x" in case else {name: case[name] for name in ("x1", "x2")}
    y = np.array(case["y"]) if case["response"] == "y" else np.log(case["y"])
    # Float64 holds Lanczos1's data too coarsely for more than three digits of its residuals.
    rtol = 5e-3 if case["name"] == "Lanczos1" else 1e-6
    # One batch of the two starts and none compiles each pass once.
    start = {name: [case["start1"][name], case["start2"][name], np.nan] for name in case["params"]}
    fit = jf.fit_curve(case["model"], x, np.tile(y, (3, 1)), start=start)

    assert (fit.status == jf.Status.OK).all()
    assert_close(fit[:2].params, case["params"])
    assert_close(fit[:2].stderr, case["sd"], rtol)
    np.testing.assert_allclose(fit.rss, case["rss"], rtol=rtol)
