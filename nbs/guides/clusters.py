# %% [markdown]
# # Many GPUs, many machines, many experiments
#
# Every command runs in its own process until you say otherwise. It uses [every core](../benchmarks/speed_cores.ipynb), or as many as
# `OMP_NUM_THREADS` says. The tests use a real Dask scheduler with two worker processes on one machine.
#
# ## One machine with several GPUs
#
# `oof` runs one fold on each GPU that it can see. To leave some to others, name yours:
#
# ```python
# import cellmri
#
# cellmri.knee_oof("DATA", "runs/first", devices=["0", "1"])
# ```
#
# ```sh
# cellmri knee oof DATA --out runs/first --devices 0,1
# ```
#
# The numbers count within `CUDA_VISIBLE_DEVICES`. `--workers 4` puts two folds on each of those GPUs, and `--devices cpu` uses none.
#
# GPUs compute in half precision, and `make gpu` [checks yours](../benchmarks/gpu.ipynb) against the CPU. A CPU with native bfloat16 uses it for the
# [frozen blocks](../benchmarks/speed_knee.ipynb) of the default knee model, unless you set `CELLMRI_HALF=0`. With `CELLMRI_HALF=1` it does so for every
# prediction. That is not the default, because it flips a few close calls in tracking, and with sparse truth a few divisions are enough to move a score.
# Compare runs at the same precision.
#
# ## A grid of recipes and seeds
#
# ```sh
# cellmri sweep knee DATA --out bank --vary train.epochs=12,20 --seeds 0,1,2
# cellmri blend bank --truth bank/runs/knee_train.epochs-12_seed0 --out runs/blend
# ```
#
# That is six runs on the same folds, and `--recipe A,B` would double them. The sweep prints each arm's mean score, its spread over seeds and a verdict
# against the best arm (as `cellmri compare bank` does), and
# `bank/sweep.csv` has a row for each run. Run it again with more seeds or values, and only the new runs train. Part values with `;` if they have commas
# of their own: `--vary "repair.steps=prune; prune, gaps"`. `sweep cells` works alike; its runs are for `cellmri compare` and `cellmri cells blend`.
#
# ## A cluster
#
# Install the `cluster` extra (`pip install '.[cluster]'`) and add the address of any Dask scheduler:
#
# ```sh
# dask scheduler --host 127.0.0.1 &
# dask worker tcp://127.0.0.1:8786 --nworkers 2 --nthreads 1 &
# cellmri knee oof DATA --out runs/first --scheduler tcp://127.0.0.1:8786
# ```
#
# | Command | Its tasks |
# |---|---|
# | `cells oof` | folds |
# | `knee oof` | batches of headers, studies, and then folds |
# | `sweep` | the folds of every recipe and seed, in one queue, and then the reports |
# | `cells track FOLDER` | videos |
# | `knee predict` | batches of headers and studies; the model runs where you typed the command |
#
# In Python, put the same calls inside `with cellmri.base.workers.cluster(address):`.
#
# Tasks carry paths and not data, so **every machine must see these at the same path**: the data, the output folder, the folder that you work
# in, the cache (`CELLMRI_CACHE`) and the [key to patients' pseudonyms](inside_a_hospital.ipynb) (`CELLMRI_KEY`). Both are under your home by default.
# The file system must support `flock`, as NFSv4 does, and Lustre
# when mounted with `flock`. The scheduler and the workers need the same cellmri as you have. Your `CELLMRI_` variables travel with each task.
# Anyone who can reach a Dask scheduler can run code on its workers, so keep it on a private network.
#
# Give each worker **one Dask thread**, so that it takes one fold at a time. `OMP_NUM_THREADS` in the worker's environment says how many cores that fold uses.
# With the same number of threads and the same kind of processor, the results equal a local run's to the last bit.
#
# ### SLURM and GPUs
#
# With `dask-jobqueue`, each worker is a job with one GPU, which it declares as a Dask *resource*. `--devices gpu` makes every fold wait for
# one, while studies go to any worker.
#
# ```python
# from dask_jobqueue import SLURMCluster
#
# from cellmri.app.sweep import sweep
#
# slurm = SLURMCluster(
#     queue="gpu", walltime="12:00:00", memory="64GB",
#     cores=1, processes=1, job_cpu=8, nanny=False,  # a nanny would set OMP_NUM_THREADS to 1
#     job_extra_directives=["--gres=gpu:1"],
#     job_script_prologue=["export OMP_NUM_THREADS=8"],
#     worker_extra_args=["--resources GPU=1"],
# )
# with slurm:
#     slurm.scale(jobs=5)
#     sweep("knee", "DATA", "bank", seeds=[0, 1, 2], devices=["gpu"], scheduler=slurm.scheduler_address)
# ```
#
# ## Watching a job
#
# On a terminal, long work shows bars. In a job's log or a notebook it prints a line every 30 seconds instead, on standard error, also from inside each fold:
# the fold's name, and each loop that is under way with its count and the time left. `CELLMRI_PROGRESS` sets the interval. On a cluster, your log counts
# the finished folds, and each fold's own lines are in its worker's log.
#
# ## When something breaks
#
# The remedy is nearly always to **run the same command again**. No finished fold is repeated, and training goes on from its last whole epoch.
#
# | What happened | What follows |
# |---|---|
# | A worker died, or its job ran out of time | Dask gives its fold to another worker. |
# | The driver was killed | Local folds stop with it. On a cluster they finish, and the rerun waits for them. |
# | The disk filled, or a process died in a write | Each result is the last whole one. The hidden `.partial-*` drafts are removed by the rerun. |
# | Two commands were aimed at one folder | The second is refused at once. |
# | A fold failed | The message names its executed notebook, `fold_K/fold.ipynb`. A sweep finishes its other runs first. |
#
# ## Limits
#
# An input past one of these is refused before memory is set aside for it. The [growth benchmark](../benchmarks/speed_growth.ipynb) has the time and
# memory that linking needs; both grow in step with the number of detections.

# %%
import pandas as pd

from cellmri.base import limits

stated = pd.DataFrame(limit for limit in vars(limits).values() if isinstance(limit, limits.Limit))
stated[["what", "most", "usual"]].style.format(thousands=",").hide()
