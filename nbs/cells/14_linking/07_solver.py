# %% [markdown]
# # Choosing events
#
# The [relaxation](06_relaxation.ipynb) may take half an event. A lineage may not, so the best one is a set packing:
#
# $$\min_{x \in \{0,1\}^E} \; c^\top x \qquad \text{subject to} \qquad A x \le 1$$
#
# Costs are relative to leaving a detection unexplained, so an event is worth having only if its cost is negative.

# %%
#| default_exp cells.linking.solver

# %%
#| exporti
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import LinearConstraint, milp
from scipy.sparse import csc_array, csr_array
from scipy.sparse.csgraph import connected_components, reverse_cuthill_mckee

from cellmri.base.errors import warn
from cellmri.cells.lineage import Flags, Floats, Ints
from cellmri.cells.linking.relaxation import relax

Solver = Literal["highs", "pulp"]
_PATCH = 1000  # Events in an integer programme that is quick to solve exactly.
_NODES = 5000  # Of the search tree, for all patches together; but each has at least 100.
_COMPETITORS = 50  # Events to reconsider for each fractional one.


# %%
#| exporti
@dataclass(frozen=True)
class Solution:
    """The `chosen` events and their total cost. No choice costs less than `bound`, which is -inf if nothing was proved."""

    chosen: Flags
    objective: float
    bound: float
    timed_out: bool = False


def constraint_matrix(constraints: NDArray[np.integer], count: int) -> csc_array:
    """The matrix A, from a row of constraint numbers for each event, padded with -1."""
    used = constraints >= 0
    starts = np.zeros(len(constraints) + 1, dtype=np.int32)
    np.cumsum(sum(used.T, np.int32(0)), out=starts[1:])
    rows = constraints.ravel().compress(used.ravel()).astype(np.int32, copy=False)
    return csc_array((np.ones(len(rows)), rows, starts), shape=(count, len(constraints)))


# %% [markdown]
# ## The programme, as it reads
#
# In PuLP the statement is the code. It is slow to build and to solve, but there is little in it to get wrong, which makes it the judge of
# the fast path below. Only `--solver pulp` imports it.


# %%
#| exporti
def _solve_pulp(costs: Floats, usage: csc_array, time_limit_s: float) -> Solution:
    import pulp

    programme = pulp.LpProblem("events", pulp.LpMinimize)
    happens = [programme.add_variable(f"event_{event}", cat="Binary") for event in range(len(costs))]
    programme += pulp.lpSum(cost * event for cost, event in zip(costs.tolist(), happens, strict=True))
    for competitors in usage.tolil().rows:
        if len(competitors) > 1:
            programme += pulp.lpSum(happens[event] for event in competitors) <= 1
    highs = pulp.HiGHS(msg=False, timeLimit=time_limit_s, gapRel=0)
    programme.solve(highs)
    values = np.array([event.value() or 0.0 for event in happens])
    if programme.solverModel.getModelStatus().name != "kOptimal":
        return _best_of(costs, usage, [values > 0.5, _greedy(costs, usage)], -np.inf, timed_out=True)
    return Solution(values > 0.5, float(costs[values > 0.5].sum()), float(costs[values > 0.5].sum()))


# %% [markdown]
# ## An answer that is always there
#
# A solver that runs out of time may have nothing to show. The greedy choice takes the cheapest event, strikes out its competitors, and repeats.
# An event that is cheapest in all its constraints will be taken whatever the order, so each round takes all such events at once.


# %%
#| exporti
def _greedy(costs: Floats, usage: csc_array) -> Flags:
    chosen, left = np.zeros(len(costs), dtype=bool), np.argsort(costs, kind="stable")
    while len(left):
        competitors = usage[:, left].tocoo()
        first = np.full(usage.shape[0], len(left))
        np.minimum.at(first, competitors.row, competitors.col)
        beaten = np.bincount(competitors.col, first[competitors.row] != competitors.col, len(left)) > 0
        chosen[left[~beaten]] = True
        left = left[beaten & ~touching(usage[:, left], ~beaten)]
    return chosen


def touching(usage: csc_array, events: Flags) -> Flags:
    """The events that share a constraint with any of `events`."""
    return np.asarray(usage.T @ (usage @ events.astype(float)) > 0)


def _best_of(costs: Floats, usage: csc_array, choices: Sequence[Flags], bound: float, timed_out: bool) -> Solution:
    feasible = [chosen for chosen in choices if np.all(usage @ chosen.astype(float) <= 1)]
    best = min(feasible, key=lambda chosen: costs[chosen].sum())
    return Solution(best, float(costs[best].sum()), bound, timed_out)


# %% [markdown]
# ## Making it whole
#
# Without divisions this is an assignment problem, whose relaxation to $x \ge 0$ is already whole. Divisions make it
# fractional, but rarely and locally. So we keep its answer wherever it is whole, and round the rest greedily. Where the answer only feeds
# an estimate, that `rough` one will do.
#
# Otherwise the integer solver improves on it, one *patch* at a time with all else held fixed. A patch is a fractional event's competitors,
# theirs, and so on. A small problem is one patch, and is solved exactly. Noisy costs can tangle thousands of events into a programme that would
# take hours, so patches have a fixed size and a fixed number of search nodes. The work then grows in step with the movie, the answer does not depend on the
# speed of the machine, and the relaxation bounds what was lost.


# %%
#| exporti
def _surroundings(usage: csc_array, fractional: Flags, size: int) -> Flags:
    """Competitors, then theirs and so on, for as long as they number no more than `size`."""
    near = touching(usage, fractional)
    while near.sum() < (wider := touching(usage, near)).sum() <= size:
        near = wider
    return near


def _patches(usage: csc_array, events: Ints) -> list[Ints]:
    """The events in groups of at most `_PATCH`. Only a tangle larger than that is cut, into halves that overlap."""
    part = usage[:, events]
    conflicts = csr_array(part.T @ part)
    tangle = connected_components(conflicts, directed=False)[1]
    order = reverse_cuthill_mckee(conflicts, symmetric_mode=True)
    order = order[np.argsort(tangle[order], kind="stable")]
    patches: list[Ints] = []
    for members in np.split(events[order], np.flatnonzero(np.diff(tangle[order])) + 1):
        if patches and len(patches[-1]) + len(members) <= _PATCH // 4:
            patches[-1] = np.append(patches[-1], members)
        else:
            starts = range(0, max(1, len(members) - _PATCH // 2), _PATCH // 2)
            patches += [members[start : start + _PATCH] for start in starts]
    return patches


def _improve(costs: Floats, usage: csc_array, chosen: Flags, patches: Sequence[Ints], deadline: float) -> bool:
    """Solve each patch anew, changing `chosen` in place. Says whether time ran out."""
    taken, nodes = usage @ chosen.astype(float), max(100, _NODES // len(patches))
    for patch in patches:
        part, before = usage[:, patch], chosen[patch].astype(float)
        constraints = np.unique(part.indices)
        part = part[constraints]
        room = LinearConstraint(part, ub=1 - taken[constraints] + part @ before)
        options = {"time_limit": max(deadline - time.monotonic(), 1e-3), "mip_rel_gap": 0, "node_limit": nodes}
        found = milp(costs[patch], integrality=1, bounds=(0, 1), constraints=room, options=options)
        if found.x is not None and costs[patch] @ (found.x.round() - before) < -1e-9:
            chosen[patch] = found.x > 0.5
            taken[constraints] += part @ (found.x.round() - before)
        if time.monotonic() > deadline:
            return True
    return False


# %% [markdown]
# At the relaxation's prices, choosing an event loses at least its *reduced cost*, $c_e + \sum_s A_{se}\,y_s$. An event whose reduced cost exceeds all
# that rounding lost cannot be part of a better answer, and never enters a patch.


# %%
#| exporti
def _solve_highs(costs: Floats, usage: csc_array, promising: Flags, time_limit_s: float, rough: bool) -> Solution:
    deadline = time.monotonic() + time_limit_s
    if (relaxed := relax(costs, usage, promising, time_limit_s)) is None:
        return _best_of(costs, usage, [_greedy(costs, usage)], -np.inf, timed_out=True)
    (values, prices), timed_out = relaxed, False
    chosen, bound = values > 1 - 1e-6, float(costs @ values)
    if (fractional := (values > 1e-6) & ~chosen).any():
        free = ~touching(usage, chosen)
        chosen[free] = _greedy(costs[free] + 2 * costs.min() * values[free], usage[:, free])
        if not rough:
            worthy = np.flatnonzero(costs + usage.T @ prices <= costs[chosen].sum() - bound + 1e-6)
            near = worthy[_surroundings(usage[:, worthy], fractional[worthy], _PATCH + _COMPETITORS * fractional.sum())]
            near = near[~touching(usage, chosen & ~np.isin(np.arange(len(costs)), near))[near]]
            timed_out = _improve(costs, usage, chosen, _patches(usage, near), deadline)
    return Solution(chosen, float(costs[chosen].sum()), bound, timed_out)


def solve_packing(
    costs: Floats,
    usage: csc_array,
    *,
    solver: Solver = "highs",
    time_limit_s: float = 600.0,
    promising: Flags | None = None,
    rough: bool = False,
) -> Solution:
    """The cheapest set of events (columns of `usage`) that uses no constraint twice. Warns if time ran out."""
    chosen, useful = np.zeros(len(costs), dtype=bool), costs < 0
    if not useful.any():
        return Solution(chosen, 0.0, 0.0)
    costs, usage, promising = (
        costs[useful],
        csc_array(usage)[:, useful],
        (useful if promising is None else promising)[useful],
    )
    found = (
        _solve_pulp(costs, usage, time_limit_s)
        if solver == "pulp"
        else _solve_highs(costs, usage, promising, time_limit_s, rough)
    )
    if found.timed_out:
        loss = (
            f"within {1 - found.objective / found.bound:.2%} of the best"
            if found.bound > -np.inf
            else "may not be the best"
        )
        warn(
            f"The solver reached its limit of {time_limit_s:g} s. The lineage is valid, and {loss}. Raise link.time_limit_s (--time-limit) to go on longer."
        )
    chosen[useful] = found.chosen
    return Solution(chosen, found.objective, found.bound, found.timed_out)


# %% [markdown]
# The smallest fractional case is a triangle: three events, each pair of which shares a constraint. The relaxation takes half of each. Only one can happen.

# %%
triangle, costs = constraint_matrix(np.array([[0, 1], [1, 2], [2, 0]]), 3), np.array([-2.0, -2.2, -2.0])
fast, judge = solve_packing(costs, triangle), solve_packing(costs, triangle, solver="pulp")
assert fast.chosen.tolist() == judge.chosen.tolist() == [False, True, False]
assert np.isclose(fast.bound, -3.1)

# %% [markdown]
# And here is why greed is only the fallback: it takes the single best link, and strands two cells.

# %%
crossing, costs = constraint_matrix(np.array([[0, 2], [0, 3], [1, 2]]), 4), np.array([-5.0, -4.0, -4.0])
assert _greedy(costs, crossing).tolist() == [True, False, False]
assert solve_packing(costs, crossing).objective == -8
