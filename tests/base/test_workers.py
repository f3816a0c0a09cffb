import pytest
import torch
from threadpoolctl import threadpool_info, threadpool_limits

from cellmri.base.training import Schedule, Trainer, on_each_core, torch_threads
from cellmri.base.workers import map_tasks


def blas_threads(_=None):
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}


@pytest.fixture
def two_blas_threads():
    with threadpool_limits(2, "blas"):
        yield
        assert blas_threads() == {2}


def test_tasks_that_share_the_cores_multiply_on_one_thread_each(two_blas_threads):
    assert map_tasks(blas_threads, range(3), workers=2) == [{1}] * 3
    assert map_tasks(blas_threads, range(3), workers=1) == [{2}] * 3
    with pytest.raises(ZeroDivisionError):
        map_tasks(lambda number: 1 / number, range(3), workers=2)


def test_training_leaves_the_cores_to_torch(two_blas_threads):
    seen = set()

    def loss(network, rng):
        seen.update(blas_threads())
        return network(torch.ones(1)).square().sum()

    Trainer(torch.nn.Linear(1, 1), loss, Schedule("line", (0,), 2, 0.1)).train(1)
    assert seen == {1}


@pytest.mark.parametrize(
    ("cores", "tasks", "spread", "each"),
    [(4, 9, True, 1), (4, 2, True, 2), (4, 1, True, 4), (4, 2, False, 1), (4, 0, True, 0), (24, 40, True, 3)],
)
def test_large_tasks_share_out_the_spare_cores(cores, tasks, spread, each):
    with torch_threads(cores):
        found = on_each_core(lambda _: torch.get_num_threads(), range(tasks), None, torch.device("cpu"), spread)
        assert found == [each] * tasks and torch.get_num_threads() == cores
