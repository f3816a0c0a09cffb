# %% [markdown]
# # cellmri: write `submission.csv`
#
# Attach the bundle's data set and the competition, and leave the internet off. This notebook verifies the bundle, unpacks it outside the
# working folder, and runs the command that you would run at home.

# %% tags=["parameters"]
inputs = "/kaggle/input"
submission = "submission.csv"

# %% [markdown]
# ## Find and verify
#
# Kaggle mounts an input up to three folders deep. We look no further, since the training data alone is hundreds of gigabytes.

# %%
import hashlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from zipfile import ZipFile


def only(pattern, depths, what):
    found = [path for depth in depths for path in Path(inputs).glob("*/" * depth + pattern)]
    if len(folders := sorted({path.parents[pattern.count("/")] for path in found})) != 1:
        raise RuntimeError(f"Attach exactly one {what}. Under {inputs} there are: {list(map(str, folders))}.")
    return folders[0]


bundle = only("cellmri-bundle.json", (1, 2, 3), "cellmri bundle")
manifest = json.loads((bundle / "cellmri-bundle.json").read_bytes())
if manifest["version"] != 1:
    raise RuntimeError("This bundle is newer than this notebook. Push the notebook that came with it.")
for name, expected in manifest["sha256"].items():
    if not (bundle / name).is_file() or hashlib.sha256((bundle / name).read_bytes()).hexdigest() != expected:
        raise RuntimeError(f"{bundle / name} is missing or damaged. Upload the bundle again.")

data = only("test/*.zarr" if manifest["task"] == "cells" else "test_series", (1, 2), "competition")
print(f"cellmri {manifest['cellmri']}, task {manifest['task']}, options {manifest['options']}")

# %% [markdown]
# ## Unpack
#
# The libraries go into a folder of their own, and the command runs in a fresh process, so Kaggle's environment is left as it is.

# %%
scratch = tempfile.TemporaryDirectory()
home = Path(scratch.name)
environment = os.environ | {"PYTHONPATH": str(home), "CELLMRI_CACHE": str(home / "cache"), "HF_HUB_OFFLINE": "1"}
environment |= {"CELLMRI_KEY": str(home / "key")}
environment |= {"CELLMRI_CODE": str(home / "code"), "CELLMRI_TRUST_CODE": "1"}  # For your own functions, if any.


def python(*arguments):
    command = [sys.executable, *map(str, arguments)]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as job:
        for line in job.stdout:
            print(line, end="")
    if job.returncode:
        raise RuntimeError(f"The command failed with status {job.returncode}. Its message is above.")


wheels = [bundle / name for name in manifest["sha256"] if name.endswith(".whl")]
if wheels:
    offline = ["--quiet", "--no-index", "--no-deps", "--no-compile"]
    python("-m", "pip", "--isolated", "install", *offline, "--target", home, *wheels)
for name in ("package.pack", "model.pack"):
    with ZipFile(bundle / name) as archive:
        archive.extractall(home)

# %% [markdown]
# ## Predict and check

# %%
cellmri = ["-c", "from cellmri.app.cli import main; main(prog_name='cellmri')"]
command = (
    ["cells", "track", data / "test", "--format", "kaggle"]
    if manifest["task"] == "cells"
    else ["knee", "predict", data]
)
python(*cellmri, *command, "--model", home / "model", "--out", submission, "--overwrite", *manifest["options"])

# %%
python(*cellmri, "kaggle", "check", submission, "--data", data)
scratch.cleanup()
