# %% [markdown]
# # A large linear programme, most of which is obvious
#
# Events compete. A detection can have one origin and one fate, so each gives two *constraints*. With a cost $c_e$ for each event, and
# $A_{se} = 1$ where event $e$ uses constraint $s$, the relaxed choice of events is
#
# $$\min_{x \ge 0} \; c^\top x \qquad \text{subject to} \qquad A x \le 1.$$
#
# The simplex method takes a pivot for nearly every cell, though nearly every cell has only one sensible successor. We would like to spend pivots on
# the doubtful cells alone, and still prove the whole answer optimal.
#
# The proof is a dual solution: a *price* $y_s \ge 0$ for each constraint. If no event has a negative reduced cost, $c + A^\top y \ge 0$, the chosen events have
# none at all, and slack constraints have no price, then nothing is cheaper. So we guess the prices cheaply, and mend the guess where it fails.

# %%
#| default_exp cells.linking.relaxation

# %%
#| exporti
from typing import Any

import highspy
import numpy as np
from scipy.sparse import csc_array

from cellmri.cells.lineage import Flags, Floats, Ints

_TOLERANCE = 1e-7

# %% [markdown]
# ## A guess at the prices
#
# At a temperature $\tau$, let each event happen a little, by how much it gains at today's prices, and let each constraint be a little slack.
# A constraint in too much demand gets dearer, and one in too little gets cheaper:
#
# $$x = e^{-(c + A^\top y)/\tau} \qquad\qquad y \leftarrow y + \tfrac{\tau}{2} \log\big(A x + e^{-y/\tau}\big)$$
#
# This is Sinkhorn's iteration, with momentum and a falling temperature. Each round is two sparse products, and events that hardly happen after a quarter of the
# rounds sit out the rest. These constants affect only the speed.


# %%
#| exporti
def soft_prices(costs: Floats, usage: csc_array, rounds: int = 30) -> tuple[Floats, Floats]:
    """About how much each event happens, and about what each constraint is worth. Costs are negative."""
    sizes, worth = np.diff(usage.indptr), -costs.astype(np.float32)
    prices, step = np.zeros((2, usage.shape[0]), dtype=np.float32)
    np.maximum.at(prices, usage.indices, np.repeat(worth / sizes.astype(np.float32), sizes))
    usage = csc_array((usage.data.astype(np.float32), usage.indices, usage.indptr), usage.shape)
    used_by, live = usage.T, np.arange(len(costs))
    for done, temperature in enumerate((np.median(worth) * np.geomspace(0.15, 0.03, rounds)).astype(np.float32)):
        shares = np.exp(((worth - used_by @ prices) / temperature).clip(-30, 30))
        demand = usage @ shares + np.exp((-prices / temperature).clip(-30, 30))
        step = 0.7 * step + temperature / 2 * np.log(demand)
        prices += step
        if done == rounds // 4:
            live = np.flatnonzero(shares > 0.03)
            worth, shares, usage = worth[live], shares[live], usage[:, live]
            used_by = usage.T
    return np.bincount(live, shares, len(costs)).astype(float), prices.clip(1e-9).astype(float)


# %% [markdown]
# ## The doubtful part
#
# An event that is nearly whole is *fixed*, and the prices of its constraints are scaled until its reduced cost is zero. Those constraints are left out of
# the programme. A competing event may still use one, but must pay its price. HiGHS is given the other constraints, and only the events with a small
# reduced cost; both lists can grow, and it carries on from its last basis.


# %%
#| exporti
class _RestrictedProgramme:
    def __init__(self, costs: Floats, usage: csc_array, time_limit_s: float) -> None:
        self.costs, self.usage = costs, usage
        self.constraints, self.events = np.zeros((2, 0), dtype=np.int64)
        self.columns = usage[:, self.events]
        self.highs: Any = highspy.Highs()  # type: ignore[no-untyped-call]
        options: dict[str, Any] = {"output_flag": False, "presolve": "off", "time_limit": time_limit_s}
        for option, value in options.items():
            self.highs.setOptionValue(option, value)

    def add(self, constraints: Ints, events: Ints) -> None:
        rows = self.columns[constraints].tocsr()
        limits = np.full(len(constraints), -np.inf), np.ones(len(constraints))
        self.highs.addRows(len(constraints), *limits, rows.nnz, rows.indptr[:-1], rows.indices, rows.data)
        self.constraints, self.events = np.append(self.constraints, constraints), np.append(self.events, events)
        self.columns = self.usage[:, self.events]
        columns = self.usage[:, events][self.constraints]
        bounds = np.zeros(len(events)), np.full(len(events), 2.0)  # Only an event with no constraint here can pass 1.
        self.highs.addCols(
            len(events), self.costs[events], *bounds, columns.nnz, columns.indptr[:-1], columns.indices, columns.data
        )

    def solve(self, prices: Floats) -> Floats | None:
        """The values of `events`, or None if time ran out. Corrects the prices of `constraints` in place."""
        prices[self.constraints] = 0
        if not len(self.events):
            return np.zeros(0)
        paid = self.costs[self.events] + self.columns.T @ prices
        self.highs.changeColsCost(len(paid), np.arange(len(paid)), paid)
        self.highs.run()
        if self.highs.getModelStatus() != highspy.HighsModelStatus.kOptimal:
            return None
        solution = self.highs.getSolution()
        prices[self.constraints] = np.negative(solution.row_dual)
        return np.array(solution.col_value)


def _fix_sure_events(costs: Floats, usage: csc_array, promising: Flags) -> tuple[Ints, Floats]:
    """The fixed event of each constraint, or -1; and prices at which each fixed event breaks even."""
    shares, prices = soft_prices(costs[promising], usage[:, promising])
    sure = np.flatnonzero(promising)[shares > 0.8]
    held = usage[:, sure]
    sure = sure[held.T @ (held.sum(axis=1) > 1) == 0]
    held, owner = usage[:, sure], np.full(usage.shape[0], -1)
    sizes = np.diff(held.indptr)
    owner[held.indices] = np.repeat(sure, sizes)
    prices[held.indices] *= np.repeat(-costs[sure] / (held.T @ prices), sizes)
    return owner, prices


# %% [markdown]
# ## Until the proof holds
#
# Two things can be wrong with an answer. An event that HiGHS has not seen may have a negative reduced cost; then it is added. Or a competing event may
# use a constraint that is already fixed; then the event that held it is freed, and its constraints are added. When neither happens, the prices are a proof
# for the whole programme. The lists only grow, so at worst we end by solving all of it.


# %%
#| exporti
def relax(costs: Floats, usage: csc_array, promising: Flags, time_limit_s: float) -> tuple[Floats, Floats] | None:
    """The optimal value of each event and price of each constraint, or None if time ran out. The guess uses the `promising` events."""
    owner, prices = _fix_sure_events(costs, usage, promising | (costs == costs.min()))
    doubtful, unseen = _RestrictedProgramme(costs, usage, time_limit_s), np.ones(len(costs), dtype=bool)
    near = costs + usage.T @ prices < -0.05 * np.median(costs[::16])
    used = np.bincount(usage.indices, minlength=len(owner)) > 0  # HiGHS would keep a row for each of the others too.
    constraints, events = np.flatnonzero(used & (owner < 0)), np.flatnonzero(near & (usage.T @ (owner < 0) > 0))
    used_by, worth = usage.T, -costs - _TOLERANCE
    while True:
        doubtful.add(constraints, events)
        unseen[events] = False
        if (values := doubtful.solve(prices)) is None:
            return None
        contested = owner[usage[:, doubtful.events[values > _TOLERANCE]].indices]
        freed = np.unique(contested[contested >= 0])
        constraints = usage[:, freed].indices
        owner[constraints] = -1
        events = np.union1d(np.flatnonzero(unseen & (used_by @ prices < worth)), freed[unseen[freed]])
        if not len(constraints) and not len(events):
            whole = np.bincount(doubtful.events, values, len(costs)).astype(float)
            whole[owner[owner >= 0]] = 1
            return whole, prices


# %% [markdown]
# A thousand cells on a line, each offered its three nearest successors. The answer is SciPy's for the whole programme, the prices prove
# it, and the guess alone had fixed most of it.

# %%
from scipy.optimize import linprog

rng = np.random.default_rng(0)
sources = np.repeat(np.arange(1000), 3)
targets = (sources + np.tile([-1, 0, 1], 1000)) % 1000
usage = csc_array((np.ones(6000), (np.r_[sources, 1000 + targets], np.tile(np.arange(3000), 2))))
costs = rng.normal(-6, 1.5, 3000).clip(max=-0.1) - 4 * (sources == targets)
everything = np.ones(3000, dtype=bool)

values, prices = relax(costs, usage, everything, time_limit_s=60)
assert np.isclose(costs @ values, linprog(costs, A_ub=usage, b_ub=np.ones(2000)).fun)
assert (costs + usage.T @ prices).min() > -1e-6 and np.isclose(costs @ values, -prices.sum())
fixed = np.mean(_fix_sure_events(costs, usage, everything)[0] >= 0)
assert fixed > 0.7
print(f"{fixed:.0%} of the constraints were fixed by the guess")
