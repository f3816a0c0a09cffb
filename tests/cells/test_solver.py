from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import LinearConstraint, milp

from cellmri.base.errors import InputWarning
from cellmri.cells.linking.solver import constraint_matrix, solve_packing


def problem(seed, events, constraints):
    rng = np.random.default_rng(seed)
    used = np.argsort(rng.random((events, constraints)), axis=1)[:, :3]
    used[rng.random(events) < 0.5, 2] = -1
    return rng.normal(-2, 1.5, events), constraint_matrix(used, constraints)


@given(st.integers(0, 10**6), st.integers(1, 40), st.integers(3, 20))
def test_fast_path_matches_pulp(seed, events, constraints):
    costs, usage = problem(seed, events, constraints)
    fast = solve_packing(costs, usage, promising=np.arange(events) % 3 == seed % 4)
    oracle = solve_packing(costs, usage, solver="pulp")
    assert fast.objective == pytest.approx(oracle.objective)
    assert fast.bound <= fast.objective + 1e-9 and (usage @ fast.chosen.astype(float) <= 1).all()


@pytest.mark.parametrize("seed", range(5))
def test_pulp_matches_trying_everything(seed):
    costs, usage = problem(seed, 10, 6)
    choices = np.array(list(product([0.0, 1.0], repeat=10)))
    best = (choices[(usage @ choices.T <= 1).all(axis=0)] @ costs).min()
    assert solve_packing(costs, usage, solver="pulp").objective == pytest.approx(best)


@pytest.mark.parametrize("solver", ["highs", "pulp"])
def test_time_limit_gives_a_feasible_answer_and_says_so(solver):
    costs, usage = problem(0, 3000, 600)
    with pytest.warns(InputWarning, match="reached its limit"):
        found = solve_packing(costs, usage, solver=solver, time_limit_s=1e-6)
    assert found.timed_out and found.objective < -300
    assert (usage @ found.chosen.astype(float) <= 1).all()


def chain(seed, cells):
    """Cells on a ring, with noisy costs for near links and divisions: many fractional tangles."""
    rng = np.random.default_rng(seed)
    mothers = np.repeat(np.arange(cells), 6)
    first = (mothers + rng.integers(-2, 3, len(mothers))) % cells
    second = np.where(rng.random(len(mothers)) < 0.5, cells + (first + rng.integers(1, 3, len(mothers))) % cells, -1)
    costs = rng.normal(-6, 2, len(mothers)) - 4 * (second >= 0)
    return costs, constraint_matrix(np.column_stack([mothers, cells + first, second]), 2 * cells)


@pytest.mark.parametrize("seed", range(3))
def test_a_large_noisy_problem_has_the_plain_relaxation_and_nearly_the_optimum(seed):
    costs, usage = chain(seed, 700)
    found, rough = (solve_packing(costs, usage, rough=rough) for rough in (False, True))
    plain, exact = (
        milp(costs, integrality=whole, bounds=(0, 1), constraints=LinearConstraint(usage, ub=1)).fun for whole in (0, 1)
    )
    assert found.bound == pytest.approx(plain) and (usage @ found.chosen.astype(float) <= 1).all()
    assert found.objective == pytest.approx(exact, rel=2e-4) and found.objective < rough.objective
