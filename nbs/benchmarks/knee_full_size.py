# %% [markdown]
# # The default recipe at full size: time, memory, and the forecast
#
# `cellmri knee oof`, with no option, on ten **simulated** studies of four series each, 32 slices of 384 × 384 pixels. Their pixels are smooth noise,
# which costs what anatomy does. The command forecasts its own time, and we compare that with the clock. Then we scale up to 500 such studies.

# %%
import os
import platform
import re
import subprocess
import sys
import time
from pathlib import Path

os.environ |= {
    "CELLMRI_CACHE": str(Path("cache").absolute()),
    "CELLMRI_LEDGER": "ledger",
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
}
for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS"):  # The command has all the cores, as it would for a user.
    os.environ.pop(name, None)

import numpy as np
import pandas as pd
import psutil
from scipy.ndimage import zoom

from cellmri.base.workers import cores
from cellmri.knee.simulation.scanner import Image, new_uid, write_series

SAGITTAL, CORONAL, AXIAL = (
    [(-1, 0, 0), (0, 0, -1), (0, 1, 0)],
    [(0, 1, 0), (0, 0, -1), (1, 0, 0)],
    [(0, 0, 1), (0, 1, 0), (1, 0, 0)],
)
STUDIES, rng = 10, np.random.default_rng(0)
for study in range(STUDIES):
    tags = {"StudyInstanceUID": new_uid(rng), "PatientID": f"P{study}", "RepetitionTime": 3000, "EchoTime": 35}
    for number, (directions, option) in enumerate(
        [(SAGITTAL, "FS"), (CORONAL, "FS"), (AXIAL, "FS"), (SAGITTAL, "PFP")]
    ):
        steps = np.array(directions) * np.c_[[3.5, 0.42, 0.42]]
        pixels = zoom(rng.integers(1000, size=(32, 24, 24)), (1, 16, 16), order=1).astype(np.uint16)
        image = Image(pixels, (-70, 0, 0) - (np.array(pixels.shape) - 1) / 2 @ steps, steps)
        write_series(
            Path("data", f"s{study}", str(number)),
            image,
            tags | {"SeriesInstanceUID": new_uid(rng), "ScanOptions": option},
            rng,
        )
labels = pd.DataFrame(rng.integers(2, size=(STUDIES, 12)), [f"s{study}" for study in range(STUDIES)])
labels.add_prefix("finding ").to_csv("data/labels.csv", index_label="study")
print(f"{platform.machine()}, {cores()} core(s), no GPU")

# %% [markdown]
# Memory is the largest sum, over the command and its fold notebooks, of their resident sets. That counts shared libraries more than once.

# %%
before = sum(os.times()[2:4])
began, peak, command = (
    time.time(),
    0,
    [Path(sys.executable).with_name("cellmri"), "knee", "oof", "data", "--out", "run"],
)
with Path("log").open("w") as log, psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=log) as process:
    while process.poll() is None:
        try:
            peak = max(peak, sum(one.memory_info().rss for one in (process, *process.children(recursive=True))))
        except psutil.NoSuchProcess:
            continue
        time.sleep(0.5)
ended, said = time.time(), Path("log").read_text()
assert process.returncode == 0, said
print(re.search(r"Recipe:.*Disk:[^\n]*", said, re.S)[0])

claimed = Path("run/settings.ini").stat().st_mtime  # just after the forecast
encoded = max(file.stat().st_mtime for file in Path("cache/knee/features").rglob("*.safetensors"))
print(
    f"\nBefore the forecast: {claimed - began:.0f} s. After it: {ended - claimed:.0f} s, of which {encoded - claimed:.0f} s for frozen features."
)
print(f"Peak memory: {peak / 1e9:.1f} GB.")

# %% [markdown]
# The forecast counts on every core being free.
#
# ## A second experiment
#
# Another seed finds the frozen features in the cache. On ten studies, much of what is left is starting up and reporting, so a third run with four times the
# epochs tells what the heads alone cost. From that follows the share for a cohort of any size, whose epochs the recipe chooses. These are CPU seconds.

# %%
first = sum(os.times()[2:4]) - before


def cpu_seconds(out, setting):
    before = sum(os.times()[2:4])
    subprocess.run([*command[:-1], out, "--set", setting], check=True, capture_output=True)
    return sum(os.times()[2:4]) - before


second, longer = cpu_seconds("second", "knee.seed=1"), cpu_seconds("longer", "knee.train.epochs=64")
once, an_epoch = (first - second) / STUDIES, (longer - second) / (64 - 16) / STUDIES
fixed = second - 16 * an_epoch * STUDIES
print(f"First: {first:.0f} s. Second: {second:.0f} s, which is {second / first:.2f} of the first.")
print(f"A study costs {once:.1f} s once, and {an_epoch:.2f} s for each epoch of the six models.")
for studies, epochs in {500: 12, 1000: 6}.items():
    again = fixed + studies * epochs * an_epoch
    print(
        f"Scaled to {studies:,} studies and their {epochs} epochs: {again / (again + studies * once):.2f} of the first."
    )

# %% [markdown]
# The heads' time is mostly one matrix product, which shrinks each token's 768 features to 128. So even a large cohort does not quite reach a tenth.
#
# ## 500 studies
#
# Scaling all of the first run's time by 50 is an upper bound, since it multiplies the fixed costs too: starting Python, loading the encoder, and the report.
# Memory does not grow with the number of studies, because a step holds only its own.

# %%
cached = sum(file.stat().st_size for file in Path("cache").rglob("*.safetensors"))
print(
    f"At most {(ended - began) * 500 / STUDIES / 3600:.1f} hours, and {cached * 500 / STUDIES / 1e9:.1f} GB of cache."
)
