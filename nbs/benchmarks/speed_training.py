# %% [markdown]
# # Training on a GPU: throughput, and how busy the device is
#
# Each task trains briefly on **simulated** data at the competitions' sizes, while `nvidia-smi` samples the share of time in which the
# device is working. A low share means that the processor cannot feed it. To run this: `make bench NBS=nbs/benchmarks/speed_training.py`.

# %%
import os
import subprocess
import time
from pathlib import Path

import numpy as np
import torch

from cellmri.cells.movies import Movie
from cellmri.cells.nets.settings import InferSettings, NetworkSettings, TrainSettings
from cellmri.cells.nets.training import Networks, train_networks
from cellmri.cells.simulate import Simulation, simulate_video
from cellmri.knee.cohorts import gather_cohort, split_cohort
from cellmri.knee.fitting import fit_model
from cellmri.knee.phantom import write_phantom
from cellmri.knee.recipes import knee_recipe


def measure(job, count, unit):
    gpu = f"--id=GPU-{torch.cuda.get_device_properties(0).uuid}"
    query = ["nvidia-smi", gpu, "--query-gpu=utilization.gpu", "--format=csv,noheader,nounits", "--loop-ms=200"]
    with subprocess.Popen(query, stdout=subprocess.PIPE, text=True) as monitor:
        try:
            start = time.perf_counter()
            job()
            seconds = time.perf_counter() - start
        finally:
            monitor.terminate()
        busy = np.array(monitor.stdout.read().split(), dtype=float).mean()
    print(f"{count / seconds:.1f} {unit} a second, with the {torch.cuda.get_device_name()} {busy:.0f}% busy")


def cells():
    drawn, truth = simulate_video(Simulation(shape=(10, 64, 128, 128)), np.random.default_rng(0))
    movie = Movie.from_array(np.stack([drawn.frame(t) for t in range(len(drawn))]), drawn.voxel_um)
    networks = Networks(NetworkSettings(step_um=(1.625,) * 3, widths=(32, 64, 128), features=32), ndim=3)
    plan = TrainSettings(epochs=10, batch=8, crop=(32, 48, 48), link_steps=8, division_steps=8)
    crops = plan.epochs * plan.steps * plan.batch
    measure(lambda: train_networks(networks, [(movie, truth)], plan, InferSettings()), crops, "pairs of crops")


def knees():
    os.environ["CELLMRI_CACHE"] = "cache"
    recipe = knee_recipe("knee-pretrained", overrides=["knee-pretrained.train.epochs=5"])
    cohort = gather_cohort(write_phantom(Path("phantom"), 48, test_studies=0, experts=0), recipe)
    studies = split_cohort(cohort, 2)
    measure(lambda: fit_model(cohort, recipe, studies), recipe.train.epochs * len(studies), "studies")


if torch.cuda.is_available():
    cells()
    knees()
else:
    print("No GPU was at hand, so there is no figure. This path is untested on a GPU.")
