# %% [markdown]
# # Speed: the default knee model
#
# Three questions. What does a second experiment cost, once the frozen features are in the cache? Can those features be computed faster, with the answers
# unchanged? Both are asked of **real** lumbar MRI (the [default's benchmark](knee_default.ipynb) describes it), in CPU seconds on one thread. And how long is
# it from a DICOM folder to a prediction, by the clock? To repeat this: `make bench NBS=nbs/benchmarks/speed_knee.py`, with the `onnx` extra, on an idle
# machine.

# %%
import logging
import os
import subprocess
import sys
import time
import warnings
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import mkdtemp

os.environ |= {"CELLMRI_CACHE": str(Path("cache").absolute()), "CELLMRI_LEDGER": "ledger", "CELLMRI_HALF": "0"}
os.environ |= {"TRANSFORMERS_VERBOSITY": "error", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
warnings.simplefilter("ignore")
logging.disable(logging.WARNING)

import onnxruntime
import pandas as pd
import torch
from onnxruntime.quantization import quantize_dynamic
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from cellmri.base.datasets import fetch_dataset
from cellmri.base.stopwatch import hardware, timed
from cellmri.base.workers import variable
from cellmri.evidence.auc import auc_table
from cellmri.knee.model.tokens import Batch
from cellmri.knee.phantom import write_phantom
from cellmri.knee.runs import KneeRun

native = torch.cpu._is_avx512_bf16_supported()
print(f"{hardware()}, {torch.backends.cpu.get_cpu_capability()}, {'with' if native else 'no'} bfloat16")
print(f"torch {torch.__version__}, ONNX Runtime {onnxruntime.__version__}")

# %% [markdown]
# ## A second experiment
#
# `cellmri knee oof` runs twice as a new process, with five folds, the final model and the report. The second run changes the seed; other targets or another
# head find the same cache.


# %%
KNEE = [Path(sys.executable).with_name("cellmri"), "knee"]


def experiment(out, *options, data=None):
    command = [*KNEE, "oof", data or fetch_dataset("spine-mri"), "--out", out]
    before = sum(os.times()[2:4])
    subprocess.run([*command, *options], check=True, capture_output=True)
    return sum(os.times()[2:4]) - before


first, second = experiment("first"), experiment("second", "--set", "knee.seed=1")
short = experiment("short", "--set", "knee.train.epochs=1")
epochs = KneeRun("second").recipe.train.epochs
training = (second - short) * epochs / (epochs - 1)
print(f"First: {first:.0f} s. Second: {second:.0f} s, which is {second / first:.2f} of the first.")
print(
    f"Of the second, {training:.0f} s train the six heads, and {second - training:.0f} s start Python, load, save and report."
)

# %% [markdown]
# The aim is a tenth, and it is missed. The second run encodes nothing, but its six heads read each window eighty times between them, and over half of
# their time is matrix products at the processor's limit. A [large cohort](knee_full_size.ipynb) is trained for fewer epochs, and comes closer.
#
# ## The frozen blocks
#
# From DICOM to prediction, [reading](speed_dicom.ipynb) takes a few milliseconds a window, and nearly all the rest is these blocks. So each way of computing
# them is timed on the same windows, in turns. It then encodes every study for the first run's own fold models, which were trained in float32. A way is
# harmless if the AUC moves by no more than 0.002.
#
# A processor without bfloat16 is made to round as one with it does: products of rounded numbers, summed in float32, and rounded again. That shows the
# effect on the answers, and says nothing of the speed.

# %%
torch.set_grad_enabled(False)
run = KneeRun("first")
models = {fold: run.predictor(fold).network for fold in run.folds}
encoder, studies = models[0].encoder, {study: Batch.of({study: views}) for study, views in run.cohort.views.items()}
sample = torch.cat([batch.pixels for batch in studies.values()])[:12]


class RoundedProducts(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        product = any(name in function.__name__ for name in ("addmm", "convolution", "attention"))
        if not product or arguments[0].dtype != torch.bfloat16:
            return function(*arguments, **options or {})
        result = function(*tree_map_only(torch.Tensor, torch.Tensor.float, arguments), **options or {})
        return tree_map_only(torch.Tensor, torch.Tensor.bfloat16, result)


def in_bfloat16(pixels):
    with variable("CELLMRI_HALF", "1"), nullcontext() if native else RoundedProducts():
        return encoder.lower(pixels)


def in_onnx_runtime(file):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(file, options)
    return lambda pixels: torch.cat(
        [torch.from_numpy(session.run(None, {"pixels": one.numpy()})[0]) for one in pixels.split(1)]
    )


class Frozen(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = encoder

    def forward(self, pixels):
        return self.encoder.frozen_features(pixels)


torch.onnx.export(Frozen().eval(), (sample[:1],), "float32.onnx", verbose=False)
quantize_dynamic("float32.onnx", "int8.onnx", ["MatMul"], per_channel=True, reduce_range=True)

# %%
labels, fold_of = run.cohort.references["truth"].labels, run.split.set_index("study")["fold"]
usual = run.out_of_fold().values


def effect(encode):
    logits = [
        models[fold_of[one]](replace(studies[one], features=encode(studies[one].pixels))).logits for one in usual.index
    ]
    found = pd.DataFrame(torch.cat(logits).sigmoid().numpy(), usual.index, usual.columns)
    change = auc_table(found, labels)["auc"] - auc_table(usual, labels)["auc"]
    return {
        "macro AUC moves by": round(change["macro"], 4),
        "one finding's, at most": round(change.abs().max(), 4),
        "a probability, at most": round((found - usual).abs().max(axis=None), 4),
    }


ways = {f"ONNX Runtime, {kind}": in_onnx_runtime(f"{kind}.onnx") for kind in ("float32", "int8")}
ways["torch, bfloat16"] = in_bfloat16
racing = {"eager": encoder.lower} | {name: way for name, way in ways.items() if native or way is not in_bfloat16}
seconds = pd.DataFrame(
    {name: timed(partial(way, sample)).seconds for name, way in racing.items()} for _ in range(5)
).min()
print(f"Eager float32 takes {1000 * seconds['eager'] / len(sample):.0f} ms a window.")
table = pd.DataFrame({name: effect(way) for name, way in ways.items()}).T
table.insert(0, "times as fast", (seconds["eager"] / seconds).round(2))
print(table.to_string(na_rep="not timed"))

# %% [markdown]
# A window is 10 billion operations, nearly all in matrix products that torch already computes near the processor's limit, so another runtime gains
# little. int8 is faster, but DINOv2 has a few very large activations that eight bits cannot hold beside the rest, and the answers change. So cellmri uses
# bfloat16 where the processor has it, and float32 elsewhere.
#
# ## From DICOM to prediction
#
# `cellmri knee predict` is timed by the clock, as a new process with all the cores and an empty cache. Its peer is the plain way to run the same model:
# one study after another through the same ten blocks of `transformers`' DINOv2, in eager float32 with torch's own threads. It borrows our DICOM reader
# and our head. The studies are one **real** knee of one stack, and eight **simulated** ones of several. The model is trained for one epoch, since its
# weights do not affect the time.

# %%
Path("eager.py").write_text("""
import sys, dataclasses, pandas, torch, transformers
from cellmri.knee.dicom import read_studies
from cellmri.knee.model.encoders import SplitEncoder
from cellmri.knee.model.tokens import Batch
from cellmri.knee.preprocess.views import study_views
from cellmri.knee.runs import KneeRun

torch.set_grad_enabled(False)
model, rows = KneeRun("knees").predictor(None).network, {}
network, views = transformers.AutoModel.from_pretrained(model.plan.model.encoder), model.plan.views
encoder = SplitEncoder(network, views.pixels, model.encoder.normalisation, model.plan.model.cut)
for study in read_studies(sys.argv[1]).studies:
    batch = Batch.of({study.id: study_views(study, views)})
    batch = dataclasses.replace(batch, features=encoder.frozen_features(batch.pixels))
    rows[study.id] = [len(batch.pixels), *model(batch).logits[0].sigmoid().tolist()]
pandas.DataFrame(rows, ["windows", *model.plan.findings]).T.to_csv("eager.csv")
""")
phantom = write_phantom("phantom", 4, test_studies=8, experts=0, pixels=224)
experiment("knees", "--folds", "2", "--set", "knee.train.epochs=1", data=phantom)
users = {name: value for name, value in os.environ.items() if not name.endswith(("_THREADS", "CELLMRI_HALF"))}


def clock(*command):
    began = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True, env=users | {"CELLMRI_CACHE": mkdtemp(dir=Path.cwd())})
    return time.perf_counter() - began


def race(folder, turns):
    ours, theirs = (
        [*KNEE, "predict", folder, "--model", "knees", "--out", "ours.csv", "--overwrite"],
        ["eager.py", folder],
    )
    before, seconds = sum(os.times()[2:4]), clock(*ours)
    busy = (sum(os.times()[2:4]) - before) / seconds
    seconds = min([seconds, *(clock(*ours) for _ in range(turns - 1))])
    eager = min(clock(sys.executable, *theirs) for _ in range(turns))
    found, expected = (pd.read_csv(f"{name}.csv", index_col=0) for name in ("ours", "eager"))
    windows = expected.pop("windows").sum()
    assert (found - expected).abs().max(axis=None, skipna=False) < (0.05 if native else 1e-3)
    return {
        "windows": windows,
        "eager, s": eager,
        "cellmri, s": seconds,
        "times as fast": eager / seconds,
        "cores busy": busy,
    }


print(f"{len(os.sched_getaffinity(0))} cores")
folders = {
    "one real knee": (fetch_dataset("dicom/knee-multi-echo"), 3),
    "eight simulated": (phantom / "test_series", 2),
}
print(pd.DataFrame({name: race(*given) for name, given in folders.items()}).T.round(2).to_string())

# %% [markdown]
# The aim is three times eager float32, and on a processor without bfloat16 it is missed. What is gained comes from starting sooner, and from giving each core a
# study of its own. The blocks cost both sides the same, and nothing in them can be left out: the head reads every patch of the last one.
