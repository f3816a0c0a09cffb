# %% [markdown]
# # Loops in machine code
#
# Most work here is whole arrays at a time. A few algorithms are not like that: a search that stops early, or a choice among a handful of candidates for
# each of a million cells. Those are written as plain loops, and numba compiles them.
#
# Compiling takes a second or two a function, once for each installation, since numba keeps the machine code beside the module or in the user's cache. In a
# container where neither can be written, each process compiles for itself.

# %%
#| default_exp base.compiled

# %%
#| exporti
from collections.abc import Callable
from time import perf_counter
from typing import Any, TypeVar, cast

import numba
from numba.core.event import install_timer

from cellmri.base.workers import Result, cores, map_tasks

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(function: Function) -> Function:
    """Compiled at its first call, and again for each new type or layout of array. Other threads run beside it."""
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy"}
    try:
        return cast(Function, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # No folder for the cache.
        return cast(Function, numba.njit(**options)(function))


# %% [markdown]
# Arithmetic is NumPy's, so a division by zero gives infinity. Indices are not checked: each such loop has a caller that makes its arrays.

# %%
import numpy as np


@compiled
def first_above(values, limit):
    for place, value in enumerate(values):
        if 1 / value > limit:
            return place
    return -1


assert first_above(np.array([4.0, 0.0, 0.1]), 5.0) == 1

# %% [markdown]
# A forecast multiplies the time of a small trial. Compiling, or loading what was compiled, happens once however large the job, and must not be multiplied.


# %%
#| exporti
def timed_when_warm(job: Callable[[], Result]) -> tuple[Result, float]:
    """The job's result, and its seconds by the clock, less those in which numba was compiling or loading."""
    started, compiling = perf_counter(), list[float]()
    with install_timer("numba:compiler_lock", compiling.append):
        result = job()
    return result, perf_counter() - started - sum(compiling)


# %% [markdown]
# ## On every core
#
# A loop whose rows do not depend on each other gives each core a range of them. Starting a thread costs about as much as a few hundred rows, so a short
# loop stays on one. The result is the same on any number of cores.


# %%
#| exporti
def in_ranges(loop: Callable[[slice], None], rows: int) -> None:
    size = max(-(-rows // cores()), 2000)
    map_tasks(loop, [slice(start, start + size) for start in range(0, rows, size)])


# %%
visits = np.zeros(5001, dtype=int)
in_ranges(lambda part: np.add(visits[part], 1, out=visits[part]), len(visits))
assert (visits == 1).all()
