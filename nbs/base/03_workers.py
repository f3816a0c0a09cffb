# %% [markdown]
# # Many tasks, one map
#
# Folds, videos, frames and studies are all independent tasks. One function maps over them, shows progress and keeps their order,
# whether they run here or on a cluster.
#
# Local workers are threads. Our heavy steps (image filters, solvers, networks, notebook kernels) release the interpreter's lock, and
# threads can run functions that were defined in a notebook.

# %%
#| default_exp base.workers

# %%
#| exporti
import math
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import lru_cache, partial
from importlib.metadata import version
from operator import call
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController
from tqdm import tqdm

from cellmri.base.errors import InputError, held_warnings, missing_extra, warn
from cellmri.base.progress import logged

Task = TypeVar("Task")
Result = TypeVar("Result")


# %%
#| exporti
def cores() -> int:
    """The cores that this process may use: `OMP_NUM_THREADS` if it is set, so that nested work does not oversubscribe."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return int(os.environ.get("OMP_NUM_THREADS") or allowed)


def progress(items: Iterable[Task], label: str | None, total: int | None = None) -> Iterable[Task]:
    """The items, with their progress shown on standard error: a bar on a terminal, and otherwise lines. No label, no progress."""
    if label and sys.stderr.isatty():
        bar: Iterable[Task] = tqdm(items, label, total, leave=False, delay=1)
        return bar
    return logged(items, label, total) if label else items


# %% [markdown]
# NumPy's matrix products start a thread on every core. Under tasks that already fill the cores, those threads only wait for each other, and two cores
# become slower than one. So while tasks share the cores, a product stays on its task's.


# %%
#| exporti
@lru_cache(maxsize=1)
def _blas(modules_imported: int) -> ThreadpoolController:
    """Finding the libraries takes milliseconds, and only an import brings a new one."""
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def one_blas_thread() -> Iterator[None]:
    with _blas(len(sys.modules)).limit(limits=1):
        yield


def _in_threads(
    function: Callable[[Task], Result], tasks: Sequence[Task], label: str | None, workers: int
) -> list[Result]:
    pool, wait = ThreadPoolExecutor(workers), True
    try:
        futures = [pool.submit(copy_context().run, function, task) for task in tasks]
        for future in progress(as_completed(futures), label, len(tasks)):
            if future.exception():
                break
    except KeyboardInterrupt:
        wait = False
        raise
    finally:
        pool.shutdown(wait, cancel_futures=True)
    return [future.result() for future in futures]


# %% [markdown]
# ## A deadline
#
# Inside `with deadline(...)`, no task starts after that moment. So any long work that is made of tasks can be stopped, and knows nothing of it.

# %%
#| exporti
_deadline: ContextVar[float] = ContextVar("deadline", default=math.inf)


class OutOfTime(Exception):
    """A task was due to start after the deadline."""


def _in_time(ends: float, function: Callable[[Task], Result], task: Task) -> Result:
    if time.time() >= ends:
        raise OutOfTime
    return function(task)


@contextmanager
def deadline(ends: float) -> Iterator[None]:
    """`ends` is a reading of `time.time`."""
    token = _in_time(ends, _deadline.set, ends)
    try:
        yield
    finally:
        _deadline.reset(token)


# %% [markdown]
# ## A cluster
#
# Inside `with cluster(address)`, the tasks that are marked *portable* go to that Dask scheduler. A portable task is a function of the
# package with plain arguments and absolute paths. Nothing in between has to pass the address along, so the code that runs on a
# cluster is the code that runs at home.

# %%
#| exporti
_client: ContextVar[Any] = ContextVar("client", default=None)
_drivers_variables: ContextVar[Mapping[str, str]] = ContextVar("variables")


# %%
#| export
@contextmanager
def cluster(scheduler: str | None) -> Iterator[None]:
    """Send folds, videos and studies to the Dask scheduler at this address, for the length of a block. None changes nothing."""
    if scheduler is None:
        yield
        return
    try:
        from distributed import Client
    except ImportError:
        raise missing_extra("A scheduler", "cluster") from None
    try:
        client = Client(scheduler, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {scheduler} ({error}). Check the address.") from None
    with client:
        if not client.nthreads():
            warn(f"The cluster at {scheduler} has no workers yet. The work will wait for them.")
        token = _client.set(client)
        try:
            yield
        finally:
            _client.reset(token)


# %% [markdown]
# A worker was started by somebody else, at another time. So each task takes along the driver's `CELLMRI_` variables, which say
# where the cache and the ledger are, and brings back its warnings, which would otherwise end in a log that nobody reads.


# %%
#| exporti
def on_cluster() -> bool:
    return _client.get() is not None


def variables() -> Mapping[str, str]:
    """The `CELLMRI_` environment variables of the process that the user started."""
    return _drivers_variables.get({name: value for name, value in os.environ.items() if name.startswith("CELLMRI_")})


@contextmanager
def variable(name: str, value: str) -> Iterator[None]:
    """Add one of them, for this block and the tasks that it starts."""
    token = _drivers_variables.set({**variables(), name: value})
    try:
        yield
    finally:
        _drivers_variables.reset(token)


def _for_driver(
    function: Callable[[Task], Result], release: str, sent: Mapping[str, str], task: Task
) -> tuple[Result, list[str]]:
    if release != version("cellmri"):
        raise InputError(f"A worker has cellmri {version('cellmri')}, and this is {release}. Install the same on both.")
    context, said = copy_context(), list[str]()
    context.run(_drivers_variables.set, sent)
    context.run(held_warnings.set, said)
    return context.run(function, task), said


def _on_cluster(
    function: Callable[[Task], Result], tasks: Sequence[Task], label: str | None, gpus: int
) -> list[Result]:
    import distributed

    client, sent = _client.get(), partial(_for_driver, function, version("cellmri"), variables())
    needs = {"key": label or "cellmri", "pure": False, "resources": {"GPU": gpus} if gpus else None}
    futures = client.map(call, [partial(sent, task) for task in tasks], **needs)
    try:
        for future in progress(distributed.as_completed(futures, loop=client.loop), label, len(tasks)):
            for message in future.result()[1]:
                warn(message)
        return [result for result, _ in client.gather(futures)]
    except distributed.KilledWorker:
        raise InputError(
            "One task lost worker after worker, perhaps out of memory. Give workers more, and rerun."
        ) from None
    except CancelledError:
        raise InputError("The scheduler has gone. Start it again and rerun: finished work is kept.") from None
    finally:
        for future in futures:
            future.release()


# %% [markdown]
# The rest of the package calls one function, and need not know whether its tasks ran in turn, in threads or on a cluster.


# %%
#| exporti
def map_tasks(
    function: Callable[[Task], Result],
    tasks: Iterable[Task],
    label: str | None = None,
    workers: int | None = None,
    *,
    portable: bool = False,
    gpus: int = 0,
) -> list[Result]:
    """`function` of each task, in order. The first failure cancels what has not started, and is raised.

    `portable` tasks go to the open cluster, if there is one, where each holds `gpus` of a worker's `GPU` resource.
    """
    tasks, workers = list(tasks), workers or cores()
    if _deadline.get() < math.inf:
        function = partial(_in_time, _deadline.get(), function)
    if portable and on_cluster():
        return _on_cluster(function, tasks, label, gpus)
    if workers == 1 or len(tasks) < 2:
        return [function(task) for task in progress(tasks, label)]
    with one_blas_thread():
        return _in_threads(function, tasks, label, workers)


# %% [markdown]
# The slow task comes first and finishes last, and the order holds.

# %%
ended = []
results = map_tasks(lambda pause: time.sleep(pause) or ended.append(pause) or pause, [0.2, 0, 0.01], workers=2)
assert results == [0.2, 0, 0.01]
print("ended:", ended, "returned:", results)

# %% [markdown]
# ## Reading while computing
#
# A GPU should not wait for a disk. While one input is in use, a thread reads the next, and no further, so memory holds two.


# %%
#| exporti
def read_ahead(read: Callable[[Task], Result], tasks: Iterable[Task]) -> Iterator[Result]:
    with ThreadPoolExecutor(1) as pool:
        futures = (pool.submit(copy_context().run, read, task) for task in tasks)
        current = next(futures, None)
        while current:
            following = next(futures, None)
            yield current.result()
            current = following


# %%
asked = []
squares = read_ahead(lambda number: number**2, (asked.append(number) or number for number in range(5)))
assert next(squares) == 0 and asked == [0, 1] and list(squares) == [1, 4, 9, 16]
