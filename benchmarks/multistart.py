"""Two plain minimisers in NumPy, which share nothing with jaxfit and descend many rows at once.

Each takes a function of (rows, points), and begins at the origin. A unit is a long step.
"""

import numpy as np


def slopes(residuals, rows, points, step=1e-6):
    """Central differences, with the coordinates on the last axis."""
    moves = step * np.eye(points.shape[1])
    pairs = [residuals(rows, points + move) - residuals(rows, points - move) for move in moves]
    return np.nan_to_num(np.stack(pairs, axis=-1) / (2 * step), posinf=0, neginf=0)


def levenberg(residuals, count, size, iterations=60):
    """Where the damped Gauss-Newton method ends."""
    rows, points, damping = np.arange(count), np.zeros((count, size)), np.full(count, 1e-2)
    left = residuals(rows, points)
    rows = rows[np.isfinite(left).all(axis=1)]
    for _ in range(iterations if size else 0):
        jacobian = slopes(residuals, rows, points[rows])
        # The squares of a tiny column underflow.
        norms = np.maximum(np.linalg.norm(jacobian, axis=1), np.abs(jacobian).max(axis=1)) + 1e-300
        jacobian /= norms[:, None]
        matrix = jacobian.mT @ jacobian + damping[rows, None, None] * np.eye(size)
        step = np.linalg.solve(matrix, jacobian.mT @ left[rows, :, None])[..., 0] / norms
        trial = residuals(rows, points[rows] - step)
        before, after = np.square(left[rows]).sum(axis=1), np.square(trial).sum(axis=1)
        better = after < before
        points[rows[better]] -= step[better]
        left[rows[better]] = trial[better]
        damping[rows] = np.maximum(damping[rows] * np.where(better, 0.2, 8), 1e-12)
        rows = rows[~(np.abs(before - after) <= 1e-11 * before) & (damping[rows] < 1e8)]
    return points


def nelder_mead(objective, count, size, iterations=250):
    """The best corner of each simplex, its value, and whether the simplex has settled."""
    rows = np.arange(count)
    corners = np.tile(0.3 * np.eye(size + 1, size, -1), (count, 1, 1))
    values = np.stack([objective(rows, corner) for corner in corners.swapaxes(0, 1)], axis=1)
    for _ in range(iterations):
        order = np.argsort(values[rows], axis=1)
        corners[rows], values[rows] = corners[rows[:, None], order], values[rows[:, None], order]
        rows = rows[values[rows, -1] - values[rows, 0] > 1e-7]
        if not len(rows):
            break
        _move_worst(objective, rows, corners, values)
    return corners[:, 0], values[:, 0], ~np.isin(np.arange(count), rows)


def _move_worst(objective, rows, corners, values):
    centre = corners[rows, :-1].mean(axis=1)
    away = centre - corners[rows, -1]
    point, value = centre + away, objective(rows, centre + away)
    best, next_worst, worst = values[rows][:, [0, -2, -1]].T
    reach = np.select([value < best, value < next_worst, value < worst], [2, 1, 0.5], -0.5)
    again = np.flatnonzero(reach != 1)
    other = centre[again] + reach[again, None] * away[again]
    found = objective(rows[again], other)
    gains = found < value[again]
    point[again[gains]], value[again[gains]] = other[gains], found[gains]
    moves = value < worst
    corners[rows[moves], -1], values[rows[moves], -1] = point[moves], value[moves]
    stuck = rows[~moves]
    for corner in range(1, corners.shape[1] if len(stuck) else 0):
        corners[stuck, corner] = (corners[stuck, corner] + corners[stuck, 0]) / 2
        values[stuck, corner] = objective(stuck, corners[stuck, corner])
