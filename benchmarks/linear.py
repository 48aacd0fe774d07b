"""100,000 polynomials of 64 points, with standard errors, against NumPy."""

import numpy as np
from harness import check, header, row, timed

import jaxfit as jf

COUNT = 100_000


def polyfit(x, y, degree):
    params, cov = np.polyfit(x, y.T, degree, cov=True)
    return params.T, np.sqrt(np.diagonal(cov))


def errors(design, squares):
    variances = np.diag(np.linalg.inv(design.T @ design))
    return np.sqrt(np.outer(squares / np.subtract(*design.shape), variances))


def lstsq(x, y, degree):
    design = np.vander(x, degree + 1)
    params, squares, *_ = np.linalg.lstsq(design, y.T)
    return params.T, errors(design, squares)


def pseudoinverse(x, y, degree):
    design = np.vander(x, degree + 1)
    params = y @ np.linalg.pinv(design).T
    residuals = params @ design.T
    residuals -= y
    return params, errors(design, np.einsum("ij,ij->i", residuals, residuals))


def main():
    rng, x = np.random.default_rng(0), np.linspace(-1, 3, 64)
    peers = {"`polyfit`": polyfit, "`lstsq`": lstsq, "`pinv` and products": pseudoinverse}
    header("model", "jaxfit", *peers, "first call")
    for name, degree in (("linear", 1), ("cubic", 3), ("quintic", 5)):
        y = rng.normal(size=(COUNT, degree + 1)) @ np.vander(x, degree + 1).T + rng.normal(
            size=(COUNT, 64)
        )
        ours, cells = timed(lambda name=name, y=y: jf.fit_curve(name, x, y), 9), []
        for peer in peers.values():
            theirs = timed(lambda peer=peer, y=y, degree=degree: peer(x, y, degree))
            check(ours.result, *theirs.result, within=1e-6)
            cells.append(f"{theirs.warm * 1e3:.0f} ms ({theirs.warm / ours.warm:.1f}x)")
        row(name, f"{ours.warm * 1e3:.0f} ms", *cells, f"{ours.first:.1f} s")
