# %% [markdown]
# # How the benchmarks measure
#
# Seconds on a shared machine say more about the neighbours than about the code. So a benchmark reports a *ratio* to a peer that did the
# same work in the same run. Both sides are timed in the CPU seconds of the whole process, which counts every thread and no waiting. A short
# job is repeated, and the median is kept.

# %%
#| default_exp base.stopwatch

# %%
#| exporti
import platform
import time
from collections.abc import Callable
from importlib.metadata import distributions, packages_distributions
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from typing import Generic, NamedTuple, TypeVar

from cellmri.base.workers import cores

Result = TypeVar("Result")


# %%
#| exporti
class Timed(NamedTuple, Generic[Result]):
    seconds: float
    result: Result


def timed(job: Callable[[], Result], repeats: int = 1) -> Timed[Result]:
    seconds = []
    for _ in range(repeats):
        start = time.process_time()
        result = job()
        seconds.append(time.process_time() - start)
    return Timed(median(seconds), result)


def has_peer(module: str, remedy: str = "pip install '.[bench]'") -> bool:
    """Whether a peer can be imported. Either way it is named."""
    if find_spec(module) is None:
        print(f"SKIPPED: the peer {module} is not installed ({remedy}).")
        return False
    names = packages_distributions().get(module, [])
    print(f"Peer: {module}", *(found.version for name in names[:1] for found in distributions(name=name)))
    return True


def hardware() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines() if platform.system() == "Linux" else []
    name = next((line.partition(": ")[2] for line in lines if line.startswith("model name")), platform.machine())
    return f"{name}, {cores()} thread(s), Python {platform.python_version()}"


# %%
assert timed(lambda: time.sleep(0.01) or "slept", repeats=2).result == "slept"
assert has_peer("numpy") and not has_peer("a_tracker_that_nobody_wrote")
