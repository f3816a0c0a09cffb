# %% [markdown]
# # On a GPU: agreement with the CPU, resuming, and throughput
#
# `make gpu` runs this page. It needs no data and downloads nothing: the movie and the knees are **simulated**, and the knee encoder is a DINOv2-small with
# random weights, which costs what the pretrained one does. So nothing here measures accuracy.
#
# For both tasks, in bfloat16 and in the float16 of a T4, a model is trained, stopped, and resumed. It then predicts on the GPU, and with the same weights
# in full precision on the CPU. Meanwhile `nvidia-smi` samples the share of time in which the device works; a low share means that the processor cannot feed it.
#
# **No result is stored for today's defaults.** `make gpu STORE=1` makes one.

# %%
import os
import subprocess
import time
import warnings
from copy import deepcopy
from pathlib import Path
from unittest.mock import patch

os.environ |= {"CELLMRI_CACHE": "cache", "CELLMRI_PROGRESS": "0", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
warnings.filterwarnings("ignore", "IProgress not found")

import numpy as np
import pandas as pd
import torch
from scipy.spatial import KDTree
from scipy.special import expit
from transformers import AutoConfig, AutoModel

from cellmri.base.training import TrainingState
from cellmri.base.workers import variable
from cellmri.cells.movies import Movie
from cellmri.cells.nets.settings import InferSettings, NetworkSettings, TrainSettings
from cellmri.cells.nets.training import Networks, capture_movie, train_networks
from cellmri.cells.simulate import Simulation, simulate_video
from cellmri.knee.cohorts import gather_cohort, split_cohort
from cellmri.knee.fitting import fit_model
from cellmri.knee.phantom import write_phantom
from cellmri.knee.recipes import knee_recipe

PRECISIONS = ("bfloat16", "float16") if torch.cuda.is_available() else ()
began = time.perf_counter()
print(
    f"{torch.cuda.get_device_name()}, torch {torch.__version__}"
    if PRECISIONS
    else "There is no GPU here, so nothing is measured."
)


def watched(job):
    """The job's result, its seconds, and the share of them in which the device was busy."""
    gpu = f"--id=GPU-{torch.cuda.get_device_properties(0).uuid}"
    query = ["nvidia-smi", gpu, "--query-gpu=utilization.gpu", "--format=csv,noheader,nounits", "--loop-ms=100"]
    with subprocess.Popen(query, stdout=subprocess.PIPE, text=True) as monitor:
        try:
            start, result = time.perf_counter(), job()
            seconds = time.perf_counter() - start
        finally:
            monitor.terminate()
        return result, seconds, f"{np.array(monitor.stdout.read().split() or ['nan'], dtype=float).mean():.0f}%"


def stop_after_one_epoch(job):
    save = TrainingState.save

    def save_and_stop(state, path):
        save(state, path)
        raise InterruptedError

    with patch.object(TrainingState, "save", save_and_stop):
        try:
            job()
        except InterruptedError:
            return
    raise AssertionError("The training saved no state.")


# %% [markdown]
# ## Cells
#
# The networks of the recipe `events-gpu`, on one movie of 6 × 64 × 128 × 128. A GPU's sums are not repeatable to the bit, so a resumed training is
# compared with an unbroken one by its last loss. Detections agree if they lie within 1 µm.


# %%
def cells(precision):
    os.environ["CELLMRI_HALF"] = precision
    drawn, truth = simulate_video(Simulation(shape=(6, 64, 128, 128), annotated=0.3), np.random.default_rng(0))
    movie = Movie.from_array(np.stack([drawn.frame(t) for t in range(len(drawn))]), drawn.voxel_um)
    size = NetworkSettings(step_um=(1.625,) * 3, widths=(32, 64, 128), features=32, link_width=128, link_blocks=4)
    plan = TrainSettings(
        epochs=3, steps=60, batch=8, crop=(32, 48, 48), learning_rate=0.001, link_steps=40, division_steps=16
    )

    def trained(folder):
        networks = Networks(size, ndim=3)
        losses = train_networks(networks, [(movie, truth)], plan, InferSettings(), resume=f"{precision}-{folder}")
        assert np.isfinite(losses["loss"]).all()
        return networks, losses.query("network == 'detector'")["loss"].iloc[-1]

    stop_after_one_epoch(lambda: trained("stopped"))
    _, resumed = trained("stopped")
    (networks, unbroken), seconds, busy = watched(lambda: trained("whole"))
    on_gpu, predicting, _ = watched(lambda: capture_movie(networks, movie).detections)
    on_cpu = capture_movie(deepcopy(networks).cpu(), movie).detections
    ours, theirs = (
        np.c_[100 * found.frames, found.positions][expit(found.scores) > InferSettings().threshold]
        for found in (on_gpu, on_cpu)
    )
    shared = (KDTree(theirs).query(ours)[0] < 1).sum() / max(len(ours), len(theirs))
    assert shared > 0.97 and abs(resumed / unbroken - 1) < 0.1, (shared, resumed, unbroken)
    return {
        "pairs of crops a second": round(plan.epochs * plan.steps * plan.batch / seconds),
        "busy": busy,
        "last loss, unbroken": round(unbroken, 4),
        "resumed": round(resumed, 4),
        "frames predicted a second": round(len(movie) / predicting, 1),
        "detections": len(ours),
        "shared with the CPU": f"{shared:.1%}",
    }


pd.DataFrame({precision: cells(precision) for precision in PRECISIONS}).T

# %% [markdown]
# ## Knees
#
# Three recipes: the default, whose frozen features are computed before the clock starts; `knee-pretrained`, which tunes the whole encoder; and the small
# encoder with every optional part and loss, so that each has been on the device.

# %%
EVERY_PART = """views.centre=joint
views.kinds=whole,patella,medial half,lateral half
boxes.tables=boxes.csv
model.lenses=zoom,locator
model.mixers=norm,role,position,atlas,acquisition,transformer,sharpen
model.pooling=queries
model.routes=roi,gate,anatomy
model.readouts=linear,lesion,grid,compartments
train.losses=findings,spatial,anatomy,locator,report
train.augment.mirror=true
sites.table=true
sites.acquisition=true""".splitlines()
RECIPES = {"knee": ["model.encoder=dinov2"], "knee-pretrained": ["model.encoder=dinov2"], "knee-quick": EVERY_PART}


def knees(name, precision):
    os.environ["CELLMRI_HALF"] = precision
    recipe = knee_recipe(name, overrides=[f"{name}.{key}" for key in ("train.epochs=3", *RECIPES[name])])
    cohort = gather_cohort("phantom", recipe)
    studies, folder = split_cohort(cohort, 2), Path(f"{name}-{precision}")
    stop_after_one_epoch(lambda: fit_model(cohort, recipe, studies, checkpoints=folder))
    resumed = fit_model(cohort, recipe, studies, checkpoints=folder).predictor.network
    fit, seconds, busy = watched(lambda: fit_model(cohort, recipe, studies))
    model, views = fit.predictor.network, dict(cohort.views)
    on_gpu, predicting, _ = watched(lambda: expit(model.logits(views)))
    with variable("CELLMRI_HALF", "0"):
        on_cpu = expit(deepcopy(model).cpu().logits({study: views[study] for study in on_gpu.index[:3]}))
    from_cpu, from_resumed = ((other - on_gpu).abs().max(axis=None) for other in (on_cpu, expit(resumed.logits(views))))
    assert from_cpu < 0.02 and from_resumed < 0.05, (name, from_cpu, from_resumed)
    return {
        "studies trained a second": round(recipe.train.epochs * len(studies) / seconds, 1),
        "busy": busy,
        "studies predicted a second": round(len(views) / predicting, 1),
        "largest change in probability, resumed": round(from_resumed, 4),
        "on the CPU": round(from_cpu, 4),
    }


if PRECISIONS:
    torch.manual_seed(0)
    small = AutoConfig.for_model("dinov2", hidden_size=384, num_attention_heads=6, image_size=224)
    AutoModel.from_config(small).save_pretrained("dinov2")
    Path("dinov2/preprocessor_config.json").write_text(
        '{"image_mean": [0.5, 0.5, 0.5], "image_std": [0.25, 0.25, 0.25]}'
    )
    write_phantom("phantom", 48, test_studies=0, experts=0)
pd.DataFrame({(name, precision): knees(name, precision) for name in RECIPES for precision in PRECISIONS}).T

# %%
print(f"All of this took {time.perf_counter() - began:.0f} s.")
