"""In a new process, what follows from a small fit needs no compilation."""

import subprocess
import sys
from pathlib import Path

SCRIPT = """
import numpy as np
from support import PEAK, START, X, compilations, peaks
import jaxfit as jf

rng = np.random.default_rng(0)
with compilations() as seen:
    curve = jf.fit_curve(PEAK, X, peaks(1)[0], start=START)
    curve.confint(), curve.confint(method="profile"), curve.predict(X), curve.residuals
    curve.confidence_band(X), curve.prediction_band(X), curve.bootstrap(seed=0).confint()
    jf.curve_fit(lambda x, a, k: a * np.exp(k * x), X, np.exp(X / 5) + 0.1 * np.sin(9 * X), [1, 0])
    lives = jf.fit_distribution("gamma", rng.gamma(2, size=40), right_censored=rng.random(40) < 0.2)
    lives.b_life(10), lives.gof(), lives.empirical(), lives.quantile_residuals()
    lives.loglik_at({"shape": np.linspace(1, 3, 50)})
    jf.fit_distribution("poisson", rng.poisson(3, 100)).gof()
assert not seen, f"{len(seen)} compilations"
"""


def test_intervals_and_goodness_of_fit_compile_nothing():
    folder = str(Path(__file__).parents[1])
    script = f"import sys; sys.path.append({folder!r})\n{SCRIPT}"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
