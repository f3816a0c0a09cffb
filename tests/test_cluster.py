"""A real Dask scheduler with two worker processes on loopback, and what happens when processes die."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import nbformat
import numpy as np
import pandas as pd
import psutil
import pytest
import torch
from distributed import LocalCluster
from filelock import FileLock

from cellmri.app import batch
from cellmri.app.cells_oof import cells_oof
from cellmri.base.errors import InputError, InputWarning, warn
from cellmri.base.files import sha256
from cellmri.base.runs import claim_run, finish_run, open_run
from cellmri.base.workers import cluster, map_tasks
from cellmri.cells.formats import write_lineages
from cellmri.cells.runs import CellRun
from cellmri.cells.simulate import Simulation, simulate_embryos
from cellmri.cells.simulation.tissue import Tissue, grow_tissue
from cellmri.evidence.bank import read_bank
from cellmri.knee.phantom import write_phantom
from cellmri.knee.preprocess import cache
from cellmri.knee.preprocess.views import ViewSettings
from cellmri.knee.runs import KneeRun

OPTIONS = (
    "--recipe=knee-phantom",
    "--folds=2",
    "--no-final",
    "--workers=1",
    "--set=knee-phantom.train.epochs=4",
    "--set=knee-phantom.views.pixels=16",
)
CELLMRI = (sys.executable, "-c", "from cellmri.app.cli import main; main()")


@pytest.fixture(scope="module")
def dask(tmp_path_factory):
    with LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        worker_dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        resources={"GPU": 1},
        local_directory=tmp_path_factory.mktemp("dask"),
    ) as started:
        yield started


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_phantom(tmp_path_factory.mktemp("phantom"), 10, test_studies=0, experts=4, pixels=24)


def wait_for(condition):
    deadline = time.monotonic() + 600
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.005)
    return found


def kernels_below(pid):
    return [child for child in psutil.Process(pid).children() if "ipykernel_launcher" in child.cmdline()]


def alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@contextmanager
def driver(*arguments, **options):
    with subprocess.Popen([*CELLMRI, *map(str, arguments)], stderr=subprocess.PIPE, text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.fixture
def trained(no_kernels, monkeypatch):
    """The folds that were trained in this process. A rate above 1 stands for one that diverges."""
    folds, fit = [], KneeRun.fit

    def noting(knee, fold):
        if knee.recipe.train.rate > 1:
            raise InputError("Diverged.")
        folds.append(fold)
        return fit(knee, fold)

    monkeypatch.setattr(KneeRun, "fit", noting)
    return folds


def test_a_killed_driver_resumes_to_the_result_of_an_unbroken_sweep(cli, data, trained, tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", str(torch.get_num_threads()))
    run, bank = tmp_path / "run", tmp_path / "bank"
    command = ("knee", "oof", data, "--out", run, *OPTIONS)
    cli(*command, "--fold=0")
    first = sha256(run / "fold_0")
    with driver(*command) as process:
        wait_for(lambda: any(run.glob("fold_1/checkpoints/[!.]*")) or process.poll() is not None)
        [kernel] = kernels_below(process.pid)
        kernel.suspend()
        assert "Another process is working" in cli(*command, fails=True)
        process.kill()
        kernel.kill()
    assert not (run / "fold_1/done.json").exists()
    cli(*command)
    assert trained == [0, 1] and sha256(run / "fold_0") == first and not list(run.rglob(".partial-*"))

    sweep = ("sweep", "knee", data, "--out", bank, *OPTIONS)
    assert "2 of the folds failed" in cli(*sweep, "--vary=train.rate=9,0.005", fails=True)
    unbroken = KneeRun(bank / "runs/knee-phantom_train.rate-0.005_seed0").out_of_fold().values
    assert unbroken.equals(KneeRun(run).out_of_fold().values)

    trained.clear()
    assert "sealed" in cli(*sweep, "--vary=train.rate=0.005", "--seeds=0,1")
    assert trained == [0, 1] and pd.read_csv(bank / "sweep.csv")["seed"].tolist() == [0, 1]
    assert [member.clean for member in read_bank(bank)] == [True, True]


def test_a_sweep_of_several_arms_ends_in_a_verdict(cli, embryos, no_kernels, tmp_path):
    said = cli("sweep", "cells", embryos, "--out", tmp_path / "bank", "--no-final", "--vary=link.max_gap=1,2")
    assert "Verdict:" in said and "link.max_gap=2" in said


@pytest.fixture
def embryos(tmp_path):
    """Two simulated embryos, as tables."""
    for seed, name in enumerate("ab"):
        rng = np.random.default_rng(seed)
        truth = grow_tissue(Tissue(), 6, np.array([60.0, 60.0]), rng)
        write_lineages(truth, tmp_path / f"data/{name}.truth.csv")
        seen = pd.DataFrame(truth.positions[:, 1:] + rng.normal(0, 1, (len(truth), 2)), columns=["y", "x"])
        seen.assign(t=truth.frames).to_csv(tmp_path / f"data/{name}.detections.csv", index=False)
    return tmp_path / "data"


def test_a_sweep_on_a_cluster_that_loses_a_worker_equals_the_local_run(cli, dask, embryos, tmp_path):
    bank = tmp_path / "bank"
    command = ("sweep", "cells", embryos, "--out", bank, "--no-final", "--scheduler", dask.scheduler_address)

    def kill_a_worker():
        pid = wait_for(lambda: next((nanny.pid for nanny in dask.workers.values() if kernels_below(nanny.pid)), None))
        [kernel] = kernels_below(pid)
        os.kill(pid, signal.SIGKILL)
        wait_for(lambda: not alive(kernel))

    _, shown = map_tasks(lambda job: job(), [kill_a_worker, lambda: cli(*command, "--devices=gpu")], workers=2)
    there, here = CellRun(bank / "runs/events_seed0"), cells_oof(embryos, tmp_path / "here", workers=0)
    for fold in here.folds:
        assert here.fit(fold).weights == there.tracker(fold).weights
    for video in here.split["video"]:
        assert np.array_equal(here.lineage(video).edges, there.lineage(video).edges)
    assert f"{there.score().objective:.4f}" in shown and "sealed" in shown
    before = sha256(bank)
    assert cli(*command) == shown and sha256(bank) == before


def test_studies_are_prepared_on_the_cluster_into_the_drivers_cache(dask, data, tmp_path, monkeypatch):
    settings = ViewSettings(pixels=16)
    here = cache.prepare(data / "train_series", settings)
    monkeypatch.setenv("CELLMRI_CACHE", str(tmp_path))  # The workers were started with another.
    monkeypatch.setattr(cache, "study_views", None)  # This process can make no views.
    with cluster(dask.scheduler_address):
        assert cache.prepare(data / "train_series", settings) == here
    assert len(list(tmp_path.glob("knee/views/*"))) == 10


def test_videos_are_tracked_on_the_cluster_as_at_home(cli, dask, tmp_path, monkeypatch):
    movies = simulate_embryos(tmp_path, Simulation(shape=(3, 1, 64, 64)), embryos=1, videos=2)
    monkeypatch.chdir(movies.parent)
    cli("cells", "track", movies.name, "--out", "here.csv", "--format=kaggle")
    cli("cells", "track", movies.name, "--out", "there.csv", "--format=kaggle", "--scheduler", dask.scheduler_address)
    assert sha256("here.csv") == sha256("there.csv")


def test_tasks_bring_back_their_order_warnings_and_errors(dask):
    def task(number):
        if number < 0:
            raise InputError("a negative number")
        warn(f"task {number}")
        return number, os.getpid()

    with cluster(dask.scheduler_address):
        with pytest.warns(InputWarning) as said:
            numbers, pids = zip(*map_tasks(task, range(6), portable=True), strict=True)
        with pytest.raises(InputError, match="a negative number"):
            map_tasks(task, [-1], portable=True)
        with pytest.raises(InputError, match="gpu or cpu"):
            batch.run_steps([], None, ["0", "1"])
    assert numbers == tuple(range(6)) and os.getpid() not in pids and len(said) == 6


def test_each_local_worker_has_its_own_gpu(monkeypatch):
    def shown(*arguments):
        return [environment["CUDA_VISIBLE_DEVICES"] for environment in batch._environments(*arguments)]

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,3,5")
    monkeypatch.setattr(batch, "version", lambda _: "2.10.0")
    monkeypatch.setattr("torch.cuda.device_count", lambda: 3)
    assert shown([], None) == ["2", "3", "5"] and shown(["0", "2"], 4) == ["2", "5", "2", "5"]
    assert shown(["cpu"], 2) == ["", ""]
    with pytest.raises(InputError, match="--devices 3: there is no such GPU"):
        shown(["0", "3"], None)


def test_a_failed_fold_keeps_its_notebook_and_the_message_points_to_it(cli, tmp_path):
    """The truth is a kilometre from the detections, which only the fold finds out."""
    cells = pd.DataFrame([(t, 0, 10 * x) for t in range(10) for x in range(12)], columns=["t", "y", "x"])
    for shift, embryo in enumerate("ab"):
        cells.assign(y=shift).to_csv(tmp_path / f"{embryo}.detections.csv", index=False)
        truth = cells.assign(y=1e9, parent=(cells.index - 12).where(cells["t"] > 0, -1))
        truth.to_csv(tmp_path / f"{embryo}.truth.csv", index_label="id")
    message = cli("cells", "oof", tmp_path, "--out", tmp_path / "run", "--fold=0", fails=True)
    notebook = tmp_path / "run/fold_0/fold.ipynb"
    assert "same units" in message and str(notebook) in message and not notebook.with_name("done.json").exists()
    outputs = [output for cell in nbformat.read(notebook, 4).cells for output in cell.get("outputs", [])]
    assert outputs[-1]["ename"] == "InputError"


@pytest.mark.parametrize("fault", ["killed", "full disk"])
def test_a_write_that_stops_half_way_leaves_the_last_good_state(tmp_path, fault):
    """The system refuses a file's 101st byte: with an error, as a full disk does, or by killing the writer."""
    claim = (str(tmp_path / "run"), "toy", "toy", "[toy]\n", "data", {"data": "a" * 500})
    with claim_run(*claim):
        before = (tmp_path / "run/run.json").read_bytes()
    script = f"""
import resource, signal
from cellmri.base.runs import claim_run, finish_run
with claim_run(*{claim}) as run:
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL if {fault == "killed"} else signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
    finish_run(run)
"""
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert ended.returncode == -signal.SIGXFSZ if fault == "killed" else "File too large" in ended.stderr
    assert (tmp_path / "run/run.json").read_bytes() == before
    assert bool(list(tmp_path.rglob(".partial-*"))) == (fault == "killed")
    with claim_run(*claim) as run:
        finish_run(run)
    assert open_run(tmp_path / "run").finished and not list(tmp_path.rglob(".partial-*"))


def test_a_rerun_waits_for_a_step_that_a_worker_is_still_finishing(embryos, tmp_path, monkeypatch):
    step, executed = cells_oof(embryos, tmp_path / "run", workers=0).run.step(0), []
    monkeypatch.setattr(batch, "_execute", lambda *arguments: executed.append(arguments))
    with ThreadPoolExecutor(1) as pool, FileLock(step.folder / "step.lock"):
        rerun = pool.submit(batch.run_steps, [step], 1, ["cpu"])
        with pytest.raises(TimeoutError):
            rerun.result(timeout=0.2)
        (step.folder / "done.json").touch()
    assert rerun.result() == [] and not executed
