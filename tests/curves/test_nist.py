"""NIST's certified problems, each alone, from their own starts and from none."""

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

    for start in (case["start1"], case["start2"], None):
        fit = jf.fit_curve(case["model"], x, y, start=start)
        assert fit.status == jf.Status.OK
        np.testing.assert_allclose(fit.rss, case["rss"], rtol=rtol)
        # With no start, like terms may come in another order than NIST's.
        if start:
            assert_close(fit.params, case["params"])
            assert_close(fit.stderr, case["sd"], rtol)
