"""Levenberg-Marquardt written out for the Gaussian peak alone, with no bounds and no diagnosis."""

import math

import numba
import numpy as np

jit = numba.njit(fastmath=True, error_model="numpy", inline="always")


@jit
def exponentiate(values, bits):
    """exp in place for arguments up to zero. Unlike the C library's, it vectorises."""
    powers = bits.view(np.float64)
    for i in range(len(values)):
        z = max(values[i], -700.0)
        k = math.floor(z * 1.4426950408889634 + 0.5)
        r = z - k * 0.6931471805599453
        square = r * r
        even = 1 + square * (5 / 44 + square * (1 / 792 + square / 665280))
        odd = r * (1 / 2 + square * (1 / 66 + square / 15840))
        values[i] = (even + odd) / (even - odd)
        bits[i] = (np.int64(np.int32(k)) + 1023) << 52
    for i in range(len(values)):
        values[i] *= powers[i]


@jit
def normal_equations(x, y, p, bell, bits, out):
    """Fill the lower triangle of [J r]' [J r]."""
    a, mu, inverse, c = p[0], p[1], 1 / p[2], p[3]
    for i in range(len(x)):
        bell[i] = -0.5 * ((x[i] - mu) * inverse) ** 2
    exponentiate(bell, bits)
    aa = ma = mm = sa = sm = ss = ca = cm = cs = ra = rm = rs = rc = rr = 0.0
    for i in range(len(x)):
        z, da = (x[i] - mu) * inverse, bell[i]
        dm = a * inverse * da * z
        ds, r = dm * z, a * da + c - y[i]
        aa, ma, mm = aa + da * da, ma + dm * da, mm + dm * dm
        sa, sm, ss = sa + ds * da, sm + ds * dm, ss + ds * ds
        ca, cm, cs = ca + da, cm + dm, cs + ds
        ra, rm, rs, rc, rr = ra + r * da, rm + r * dm, rs + r * ds, rc + r, rr + r * r
    out[0, 0], out[1, 0], out[1, 1], out[2, 0], out[2, 1], out[2, 2] = aa, ma, mm, sa, sm, ss
    out[3, 0], out[3, 1], out[3, 2], out[3, 3] = ca, cm, cs, len(x)
    out[4, 0], out[4, 1], out[4, 2], out[4, 3], out[4, 4] = ra, rm, rs, rc, rr


@jit
def cholesky(products, damping, lower):
    """The factor, with the whitened gradient as its last row."""
    for j in range(4):
        for i in range(j, 5):
            value = products[i, j] * (1 + damping if i == j else 1)
            for k in range(j):
                value -= lower[i, k] * lower[j, k]
            lower[i, j] = math.sqrt(value) if i == j else value / lower[j, j]


@jit
def back_substitute(lower, vector):
    for j in range(3, -1, -1):
        for i in range(j + 1, 4):
            vector[j] -= lower[i, j] * vector[i]
        vector[j] /= lower[j, j]


@jit
def fit_one(x, y, p, errors, work):
    bell, bits, here, there, lower, step = work
    normal_equations(x, y, p, bell, bits, here)
    damping = 1e-3
    for _ in range(100):
        cholesky(here, damping, lower)
        gain = 0.0
        for j in range(4):
            step[j], gain = lower[4, j], gain + lower[4, j] ** 2
        if gain <= 1e-10 * here[4, 4] / (len(x) - 4):
            break
        back_substitute(lower, step)
        for j in range(4):
            step[j] = p[j] - step[j]
        normal_equations(x, y, step, bell, bits, there)
        if there[4, 4] <= here[4, 4]:
            here, there, damping = there, here, damping / 30
            for j in range(4):
                p[j] = step[j]
        else:
            damping = 10 * damping + 1e-3
    cholesky(here, 0.0, lower)
    for k in range(4):
        for j in range(4):
            step[j] = j == k
        back_substitute(lower, step)
        for j in range(4):
            errors[j] += step[j] ** 2 * here[4, 4] / (len(x) - 4)


@numba.njit(parallel=True, fastmath=True, error_model="numpy")
def fit_peaks(x, y, starts):
    """Estimates and standard errors, on all cores."""
    params, variances = starts.copy(), np.zeros_like(starts)
    for block in numba.prange((len(y) + 255) // 256):
        squares = np.empty((3, 5, 5))
        work = (
            np.empty(len(x)),
            np.empty(len(x), np.int64),
            squares[0],
            squares[1],
            squares[2],
            np.empty(4),
        )
        for index in range(256 * block, min(256 * block + 256, len(y))):
            fit_one(x, y[index], params[index], variances[index], work)
    return params, np.sqrt(variances)
