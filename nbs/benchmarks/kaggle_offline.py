# %% [markdown]
# # The Kaggle notebook, offline
#
# Does a bundle write the same `submission.csv` on Kaggle's software as the command does at home? We run each bundle's notebook on a CPU, in a clean
# Python 3.12 with the library versions of Kaggle's image and no cellmri. It has no network, its input is mounted read-only, and its home folder is empty.
# The data is **simulated**, and both sides compute in float32. This is a stand-in: nothing here has run on Kaggle itself.
#
# `make proofs` builds the environments and executes this notebook. It needs Linux's `unshare`.

# %%
import json
import os
import subprocess
from importlib.metadata import version
from pathlib import Path
from platform import python_version
from tempfile import mkdtemp

import numpy as np
import pandas as pd

from cellmri.app.cli import main
from cellmri.cells.simulate import Simulation, simulate_embryos
from cellmri.knee.phantom import write_phantom

tools = Path(os.environ["CELLMRI_TOOLS"])
os.chdir(mkdtemp())
os.environ |= {"CELLMRI_CACHE": str(Path("cache").absolute()), "CELLMRI_LEDGER": "ledger", "CELLMRI_HALF": "0"}


def run(*command):
    """In an environment that knows nothing of this one."""
    clean = {"PATH": f"{os.defpath}:/usr/sbin", "HOME": mkdtemp(), "OMP_NUM_THREADS": "1", "CELLMRI_HALF": "0"}
    done = subprocess.run(command, env=clean, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


listed = json.loads(run(tools / "kaggle/bin/python", "-m", "pip", "list", "--format=json"))
there = {library["name"].lower(): library["version"] for library in listed}
assert not {"cellmri", "zarr", "geff", "python-gdcm"} & there.keys()
names = ["torch", "numpy", "pandas", "scipy", "scikit-learn", "transformers", "pulp"]
pd.DataFrame(
    [
        [python_version(), *map(version, names)],
        [run(tools / "kaggle/bin/python", "-V").split()[1], *map(there.get, names)],
    ],
    index=["at home", "as on Kaggle"],
    columns=["python", *names],
)

# %% [markdown]
# ## Three small runs, and their bundles
#
# All have trained networks, so torch's version counts too. `knee` is the default recipe with its pretrained DINOv2, on two windows a stack to be quick.
# Kaggle's own `transformers` must rebuild that encoder with no network. `small` trains its encoder from nothing.

# %%
from IPython.utils.capture import capture_output

Path("brief.ini").write_text("""[events]
train.epochs = 2
train.steps = 40
train.batch = 4
train.crop = 8, 12, 12
train.link_steps = 16
train.division_steps = 16
""")
TRAINING = {
    "cells": "cells oof cells --settings brief.ini",
    "knee": "knee oof knee --set knee.views.windows=2",
    "small": "knee oof small --recipe knee-quick --set knee-quick.train.epochs=3",
}
AT_HOME = {
    "cells": "cells track cells/test --format kaggle",
    "knee": "knee predict knee",
    "small": "knee predict small",
}

simulate_embryos("cells", Simulation(shape=(8, 12, 48, 48), annotated=0.3), embryos=2, videos=1, test_embryos=2)
for name in ("knee", "small"):
    write_phantom(name, 16, test_studies=6, experts=8)
with capture_output():
    for task in TRAINING:
        wheels = "" if task == "cells" else "--wheels cells-bundle"
        for command in (
            f"{TRAINING[task]} --out {task}-run --folds 2",
            f"{AT_HOME[task]} --model {task}-run --out {task}-home.csv",
            f"kaggle bundle --model {task}-run --out {task}-bundle --owner someone {wheels}",
        ):
            main(command.split(), standalone_mode=False)
pd.Series({file.name: round(file.stat().st_size / 1e6, 2) for file in sorted(Path("knee-bundle").iterdir())}).to_frame(
    "MB"
)

# %% [markdown]
# ## Kaggle's client accepts them
#
# We call the client's own `datasets create` and `kernels push`, with no network, and with its connection replaced by a recorder. So all of its validation runs,
# and we see which files it would send.

# %%
CLIENT = """
import json, sys
from importlib.metadata import version
from unittest.mock import MagicMock
from kaggle.api.kaggle_api_extended import KaggleApi
from requests import HTTPError

api, sent = KaggleApi(), []
api.build_kaggle_client, api.dataset_status = MagicMock(), MagicMock(side_effect=HTTPError)
api.config_values['username'] = 'someone'
api._upload_file = lambda name, *_, **__: sent.append(name)
api.dataset_create_new(sys.argv[1], quiet=True)
api.kernels_push(sys.argv[1])
calls = str(api.build_kaggle_client.mock_calls)
assert "create_dataset" in calls and "save_kernel" in calls
print(json.dumps([version("kaggle"), sent]))
"""
OFFLINE = ["unshare", "--map-root-user", "--net", "--mount"]
for task in AT_HOME:
    client, sent = json.loads(
        run(*OFFLINE, tools / "peers/bin/python", "-c", CLIENT, f"{task}-bundle").splitlines()[-1]
    )
    needed = json.loads(Path(f"{task}-bundle/cellmri-bundle.json").read_text())["sha256"]
    assert {*needed, "cellmri-bundle.json"} <= set(sent)
    print(f"kaggle {client} accepts the {task} data set and its notebook, and would send {len(sent)} files.")

# %% [markdown]
# ## The notebooks
#
# In the new network namespace only loopback is brought up, which Jupyter needs to reach its kernel.

# %%
SANDBOX = """
set -e
ip link set lo up
mount --bind "$1" "$1" && mount -o remount,bind,ro "$1"
if touch "$1/probe" 2>/dev/null; then exit 1; fi
cd "$2" && PATH="$3:$PATH" "$3/python" -m papermill "$1/datasets/someone/bundle/inference.ipynb" ran.ipynb -r inputs "$1"
"""
results = {}
for task in AT_HOME:
    inputs, working = Path(mkdtemp()), Path(mkdtemp())
    os.renames(f"{task}-bundle", inputs / "datasets/someone/bundle")
    os.renames(task, inputs / "competitions/contest")
    run(*OFFLINE, "sh", "-c", SANDBOX, "sh", inputs, working, tools / "kaggle/bin")
    files = Path(f"{task}-home.csv"), working / "submission.csv"
    home, offline = map(pd.read_csv, files)
    pd.testing.assert_frame_equal(home, offline, atol=1e-4)
    results[task] = {
        "rows": len(home),
        "largest difference": np.abs(home.select_dtypes("number") - offline.select_dtypes("number")).max().max(),
        "same bytes": files[0].read_bytes() == files[1].read_bytes(),
    }
pd.DataFrame.from_dict(results, orient="index").astype({"largest difference": str})

# %% [markdown]
# Each pair of files is the same to the byte. On a GPU, which uses half precision, they will differ a little.
