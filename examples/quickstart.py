"""Fit one curve, one distribution, and then 100,000 curves in one call.

The concentrations and lifetimes are from MathWorks' example on curve and distribution fitting.
"""

import time

import numpy as np

import jaxfit as jf

# fmt: off
hours = np.array([
    0.1, 0.1, 0.3, 0.3, 1.3, 1.7, 2.1, 2.6, 3.9, 3.9, 5.1, 5.6, 6.2, 6.4, 7.7, 8.1, 8.2, 8.9, 9.0,
    9.5, 9.6, 10.2, 10.3, 10.8, 11.2, 11.2, 11.2, 11.7, 12.1, 12.3, 12.3, 13.1, 13.2, 13.4, 13.7,
    14.0, 14.3, 15.4, 16.1, 16.1, 16.4, 16.4, 16.7, 16.7, 17.5, 17.6, 18.1, 18.5, 19.3, 19.7,
])
concentration = np.array([
    0.01, 0.08, 0.13, 0.16, 0.55, 0.90, 1.11, 1.62, 1.79, 1.59, 1.83, 1.68, 2.09, 2.17, 2.66, 2.08,
    2.26, 1.65, 1.70, 2.39, 2.08, 2.02, 1.65, 1.96, 1.91, 1.30, 1.62, 1.57, 1.32, 1.56, 1.36, 1.05,
    1.29, 1.32, 1.20, 1.10, 0.88, 0.63, 0.69, 0.69, 0.49, 0.53, 0.42, 0.48, 0.41, 0.27, 0.36, 0.33,
    0.17, 0.20,
])
lifetimes = np.array([
    6.2, 16.1, 16.3, 19.0, 12.2, 8.1, 8.8, 5.9, 7.3, 8.2, 16.1, 12.8, 9.8, 11.3, 5.1, 10.8, 6.7,
    1.2, 8.3, 2.3, 4.3, 2.9, 14.8, 4.6, 3.1, 13.6, 14.5, 5.2, 5.7, 6.5, 5.3, 6.4, 3.5, 11.4, 9.3,
    12.4, 18.3, 15.9, 4.0, 10.4, 8.7, 3.0, 12.1, 3.9, 6.5, 3.4, 8.5, 0.9, 9.9, 7.9,
])
# fmt: on

MODEL, START = "c*(x/a)^(b - 1)*exp(-(x/a)^b)", {"a": 10, "b": 2, "c": 5}

print("A curve through concentrations in blood\n")
curve = jf.fit_curve(MODEL, hours, concentration, start=START)
print(curve)

print("\nA distribution of the lifetimes of components\n")
life = jf.fit_distribution("weibull", lifetimes)
print(life)
print("  95% interval for the shape: {:.2f} to {:.2f}".format(*life.confint()["shape"]))

print("\n100,000 simulated repeats of the first experiment\n")
repeats = curve.predict(hours) + np.random.default_rng(0).normal(0, 0.19, (100_000, len(hours)))
# NumPy does the work until there has been enough of it to pay for compiling.
for call in ("first call, in NumPy", "second call, which compiles", "third call"):
    began = time.perf_counter()
    batch = jf.fit_curve(MODEL, hours, repeats, start=START)
    seconds = time.perf_counter() - began
    print(f"{call}: {seconds:.2f} s, {len(batch) / seconds:,.0f} fits per second")
print(f"\n{batch}")
