# %% [markdown]
# # Speed: the default knee model
#
# Two questions, on **real** lumbar MRI (the [default's benchmark](knee_default.ipynb) describes it). What does a second experiment cost, once the frozen
# features are in the cache? And can those features be computed faster, with the answers unchanged? Times are CPU seconds on one thread. To repeat this:
# `make bench NBS=nbs/benchmarks/speed_knee.py`, with the `onnx` extra.

# %%
import logging
import os
import subprocess
import sys
import warnings
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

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
def experiment(out, *options):
    command = [Path(sys.executable).with_name("cellmri"), "knee", "oof", fetch_dataset("spine-mri"), "--out", out]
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
# The aim was a tenth, and it is missed. The second run encodes nothing, but these studies have only two pictures each, so there was little to save. At
# [full size](knee_full_size.ipynb) the encoder is a larger share.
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
# The aim was three times eager float32, and on a processor without bfloat16 it is missed. A window is 10 billion operations, nearly all in matrix products
# that torch already computes near the processor's limit, so another runtime gains little. int8 is faster, but DINOv2 has a few very large activations that
# eight bits cannot hold beside the rest, and the answers change. So cellmri uses bfloat16 where the processor has it, and float32 elsewhere.
