"""A proximal bundle method, which finishes a descent that has stalled at a corner of the objective.

No gradient vanishes at such an optimum, but some average of the gradients around it does. So the
points that were tried are kept as cuts: each is a quadratic model, and a step minimises the
highest of them. See Kiwiel (1985), Methods of Descent for Nondifferentiable Optimization.
"""

from typing import NamedTuple

from jaxfit.arrays.backend import Array, epsilon, xp
from jaxfit.arrays.columns import as_float, choose, positions, spread, stack, width
from jaxfit.arrays.linalg import (
    apply,
    back_substitute,
    diag,
    diagonal,
    eigh,
    eliminate,
    identity,
    orthogonalize,
    outer_square,
    reciprocal,
    transpose,
)
from jaxfit.arrays.loops import iterate, update
from jaxfit.arrays.sums import all_of, any_of, product, total
from jaxfit.solver.diagnosis import allowed_gain, diagnose, follows_curvature
from jaxfit.solver.local import Box, Factored, pinned
from jaxfit.solver.newton import End, resolution, tolerance
from jaxfit.solver.objective import Diagnosis, Objective
from jaxfit.solver.status import Status

# An optimum where k corners meet takes k + 1 cuts.
_CUTS = 8
_ITERATIONS = 60
# A cut counts as this far off for each squared standard error of its distance, since it says
# nothing certain of a function that is not convex.
_LOCALITY = 0.1
# The shortest step, as a share of the model's own. A descent that needs less is not at a corner.
_SHORTEST = 1e-3


class _Cuts(NamedTuple):
    """Points with their gradients, a row for each, and their values above that of the best."""

    params: Array
    gradients: Array
    heights: Array


class _State(NamedTuple):
    params: Array
    local: Factored
    cuts: _Cuts
    """The first is that of `params`."""
    weights: Array
    aggregate: Factored
    """The local model, with the weighted mean of the cuts' gradients."""
    errors: Array
    """How far below the value at `params` each cut may pass."""
    gain: Array
    """What a full step might still gain. It is small only close to an optimum."""
    length: Array
    iterations: Array


def settle_at_corner(objective: Objective, start: Array) -> Diagnosis:
    """Descend to an optimum that may lie at a corner. Anything else is `NOT_CONVERGED`.

    The errors are those of the curvature on one side of the corner.
    """
    start = spread(start, width(objective, start))
    local, zero = objective.factor(start, None), xp.zeros_like(start[0])
    cuts = _Cuts(*(xp.stack([part] * _CUTS) for part in (start, local.gradient, zero)))
    weights = as_float(positions(_CUTS) == 0) + zero
    first = _State(
        start, local, cuts, weights, local, weights, zero, zero + 1, zero.astype(xp.int32)
    )
    last = iterate(_step, _is_running, _aggregated(first, objective), objective)

    end = End(last.params, last.aggregate, last.iterations, xp.ones_like(zero, bool))
    found = diagnose(objective, end)
    settled = last.gain <= allowed_gain(end) + resolution(last.local, last.params)
    # Where the curvature all but vanishes, a smooth objective looks like a corner too.
    tested = 1e-4 * last.local.level.dispersion + resolution(last.local, last.params)
    regular = follows_curvature(objective, end, found.root, tested)
    settled &= all_of(regular | all_of(found.root == 0)) & (found.status <= Status.UNIDENTIFIED)
    return found._replace(
        status=xp.where(settled, found.status, Status.NOT_CONVERGED),
        determined=found.determined & settled,
        statistics={"root": _along_corner(last, found.root)},
    )


def _is_running(state: _State, _: Objective) -> Array:
    local = state.local
    enough = tolerance() * local.level.dispersion + resolution(local, state.params) / 16
    return (state.gain > enough) & (state.length > _SHORTEST) & (state.iterations < _ITERATIONS)


def _step(state: _State, objective: Objective) -> _State:
    """Try the minimum of the model. The worse of that point and the last becomes a cut."""
    model, level = state.aggregate, state.local.level
    model = model._replace(residual=model.residual * state.length)
    target = model.propose(state.params, xp.zeros_like(state.params), objective.box).target
    trial = objective.factor(target, level.scale)
    value = trial.level.value if trial.level.comparable is None else trial.level.comparable
    finite = xp.isfinite(value + total(trial.gradient))
    accepted = finite & (value < level.value)

    tried = _Cuts(target, trial.gradient, value - level.value)
    best, other = choose(accepted, (tried, _first(state.cuts)), (_first(state.cuts), tried))
    # The cut that makes room is the most distant of those with no weight.
    use = xp.where(state.weights > 0, state.weights, -state.errors)
    first, room = positions(_CUTS) == 0, positions(_CUTS) == 1 + xp.argmin(use[1:], 0)
    cuts = _with_cut(_with_cut(state.cuts, room & finite, other), first, best)
    state = state._replace(
        params=best.params,
        local=choose(accepted, trial, state.local),
        cuts=cuts._replace(heights=cuts.heights - best.heights),
        length=xp.where(accepted, xp.minimum(4 * state.length, 1), state.length / 2),
        iterations=state.iterations + 1,
    )
    return _aggregated(state, objective)


def _first(cuts: _Cuts) -> _Cuts:
    return _Cuts(*(part[0] for part in cuts))


def _with_cut(cuts: _Cuts, place: Array, cut: _Cuts) -> _Cuts:
    places = place[:, None], place[:, None], place
    return _Cuts(*map(xp.where, places, cut, cuts))


def _carried(state: _State) -> tuple[Array, Array]:
    """The gradient of each cut's model at the best point, and the cut's error there."""
    local, cuts = state.local, state.cuts
    offsets, slopes = state.params - cuts.params, local.columns * local.norms[:, None]
    moves = product(offsets, slopes)
    squares = total(xp.square(moves), 1)
    errors = cuts.heights + total(cuts.gradients * offsets, 1) + squares / 2
    gradients = cuts.gradients + product(moves, transpose(slopes))
    return gradients, xp.maximum(abs(errors), _LOCALITY * squares)


def _aggregated(state: _State, objective: Objective) -> _State:
    """With the weights of the cuts that give the best step within the bounds."""
    params, box = state.params, objective.box
    if box is None:
        return _weighted(state, xp.zeros_like(params, bool))[0]
    held = _held(params, state.aggregate, box)
    state, step = _weighted(state, held)
    gain = xp.where(any_of(held & ~_held(params, state.aggregate, box)), xp.inf, state.gain)
    # Correlation can send a parameter through the bound that its own gradient points away from.
    blocked = pinned(params, step, box)
    state = update(any_of(blocked), lambda *args: _weighted(*args)[0], state, held | blocked)
    return state._replace(gain=gain)


def _weighted(state: _State, held: Array) -> tuple[_State, Array]:
    """With the weights that give the best step in the parameters that are not held; and that."""
    local, size = state.local, len(held)
    gradients, errors = _carried(state)
    basis, upper = orthogonalize(local.columns * ~held[:, None], size)
    root = back_substitute(upper, identity(size)) * reciprocal(local.norms)[:, None]
    whitened = product(gradients, root)

    first = _Dual(state.weights, xp.zeros_like(held[0]), xp.zeros_like(state.iterations))
    products = outer_square(whitened) * state.length
    weights = iterate(_exchange, _is_inexact, first, products, errors).weights
    gradient, mean = (total(weights[:, None] * rows) for rows in (gradients, whitened))
    aggregate = local._replace(gradient=gradient, residual=total(mean[:, None] * basis))
    gain = total(xp.square(mean)) + total(weights * errors)
    state = state._replace(weights=weights, aggregate=aggregate, errors=errors, gain=gain)
    return state, -apply(root, mean)


def _held(params: Array, local: Factored, box: Box) -> Array:
    return pinned(params, -local.gradient, box) | (box.lower == box.upper)


class _Dual(NamedTuple):
    """Weights w, with a sum of one, on their way to the least w @ products @ w / 2 + w @ errors."""

    weights: Array
    balanced: Array
    """Whether they are the best among the cuts that have any."""
    exchanges: Array


def _is_inexact(dual: _Dual, products: Array, errors: Array) -> Array:
    slopes = apply(products, dual.weights) + errors
    return (slopes.min(0) < 0.99 * total(dual.weights * slopes)) & (dual.exchanges < 3 * _CUTS)


def _exchange(dual: _Dual, products: Array, errors: Array) -> _Dual:
    """One step of an active-set method, which ends where a weight reaches zero."""
    weights, squares = dual.weights, diagonal(products)
    slopes = apply(products, weights) + errors
    active = (weights > 0) | (dual.balanced & (positions(_CUTS) == xp.argmin(slopes, 0)))
    # A constant has no effect on a change that sums to zero, but makes the matrix regular.
    matrix = products + total(weights * (squares + errors))
    matrix = matrix + diag(10 * epsilon() * diagonal(matrix))
    right = transpose(stack([total(weights * slopes) - slopes, xp.ones_like(slopes)]))
    descent, level = transpose(eliminate(matrix, right, active)[0])
    change = descent - level * (total(descent) / total(level))
    reach = xp.where(change < 0, -weights / change, xp.inf)
    share = xp.minimum(reach.min(0), 1)
    weights = xp.where(reach <= share, 0, weights + share * change)
    return _Dual(weights / total(weights), share == 1, dual.exchanges + 1)


def _along_corner(state: _State, root: Array) -> Array:
    """The root without the directions that cross a corner: the optimum stays on it as data move."""
    jumps = product(_carried(state)[0], root) * xp.sqrt(state.weights)[:, None]
    values, vectors = eigh(outer_square(transpose(jumps)))
    along = values <= tolerance() ** 0.6 * state.local.level.dispersion
    return product(root, vectors * along)
