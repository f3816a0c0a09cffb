# %% [markdown]
# # Other formats: the same scan as NIfTI, and ten times the studies
#
# A model trained on DICOM should not notice that a new study came as NIfTI. Here **real** DICOM series are converted by dcm2niix, which shares no code
# with cellmri, and both forms are cut into views of 224 pixels over 140 mm. To repeat this, put `dcm2niix` on the path (conda-forge has it), and run
# `make bench NBS=nbs/benchmarks/knee_formats.py`.

# %%
import shutil
import subprocess
from pathlib import Path
from tempfile import mkdtemp

import numpy as np
import pandas as pd

from cellmri.base.datasets import fetch_dataset
from cellmri.base.figures import figure
from cellmri.knee.dicom import read_studies
from cellmri.knee.preprocess.views import ViewSettings, study_views

settings = ViewSettings(roles=("sagittal", "coronal", "axial"))
converter = shutil.which("dcm2niix")
if converter:
    print("dcm2niix", subprocess.run([converter, "--version"], capture_output=True, text=True).stdout.split()[-1])
else:
    print("SKIPPED: dcm2niix is not on the path.")


def both_ways(folder):
    """The study and its views from DICOM, and then from NIfTI."""
    subprocess.run([converter, "-z", "y", "-o", out := Path(mkdtemp()), folder], capture_output=True, check=True)
    return [(study, study_views(study, settings)) for place in (folder, out) for study in read_studies(place).studies]


def compared(pair):
    (dicom, ours), (nifti, theirs) = pair
    differences = np.abs(ours.pixels.astype(int) - theirs.pixels)
    roles = [sorted(f"{stack.role}, {stack.side}" for stack in study.stacks) for study in (dicom, nifti)]
    return {
        "stacks": len(dicom.stacks),
        "role and side": roles[0][0],
        "same in NIfTI": roles[0] == roles[1] and np.array_equal(ours.role, theirs.role),
        "largest shift (mm)": round(np.abs(ours.frames_mm - theirs.frames_mm).max(), 3),
        "largest difference (of 255)": differences.max(),
        "pixels that differ (%)": round(100 * (differences > 0).mean(), 2),
    }


# %% [markdown]
# ## The knee
#
# It is sagittal and eight degrees oblique, with eight echoes (data: Anthony Gatti). dcm2niix writes a volume and a sidecar for each echo. Either way, the
# same echo must be chosen, and the side must follow from its position.

# %%
drawn = None
if converter:
    knee = both_ways(fetch_dataset("dicom/knee-multi-echo"))
    print(pd.Series(compared(knee)).to_string())
    assert compared(knee)["same in NIfTI"] and compared(knee)["largest difference (of 255)"] <= 1
    with figure(2, 1, (11, 6)) as (drawn, panels):
        for panel, (_, views), title in zip(panels, knee, ("From DICOM", "From NIfTI"), strict=True):
            panel.imshow(np.hstack(list(views.pixels[1::3, 1])), cmap="gray", vmin=0, vmax=255)
            panel.set(title=title)
            panel.axis("off")
drawn

# %% [markdown]
# ## Other vendors
#
# These small series have real headers, and pixels that are mostly noise (data: icometrix). Noise is a hard test, since the slightest shift changes every pixel.
# One role differs: the enhanced Philips file states water-only excitation, which dcm2niix leaves out of its sidecar. A `series.csv` can say it.

# %%
names = [
    "ge",
    "hitachi-oblique",
    "jpeg-lossless",
    "non-square-pixels",
    "philips-coronal",
    "philips-enhanced",
    "siemens-implicit",
]
if converter:
    table = pd.DataFrame({name: compared(both_ways(fetch_dataset("dicom/vendors") / name)) for name in names}).T
    print(table.to_string())

# %% [markdown]
# ## Ten times the studies
#
# Each format is read and cut into views by a new process, for 8 **simulated** studies and then for 80. A study is one stack of 24 slices of 256 × 256
# pixels, which take 6 MB once decoded. Time is CPU seconds without the imports, and memory is the process's peak.

# %%
import os
import sys

import nibabel
from PIL import Image
from scipy.ndimage import zoom

CHILD = """
import sys, time
from pathlib import Path
from cellmri.knee.preprocess.cache import prepare
from cellmri.knee.preprocess.views import ViewSettings
import nibabel
began = time.process_time()
studies = prepare(Path(sys.argv[1]), ViewSettings(roles=("sagittal",)))
peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(sum(bool(one.digest) for one in studies), time.process_time() - began, int(peak.split()[1]) / 1e3)
"""


def write(kind, volume, folder):
    (folder / "sagittal" if kind == "PNG" else folder).mkdir(parents=True)
    if kind == "NIfTI":
        nibabel.save(nibabel.Nifti1Image(volume, np.diag([4, 0.6, 0.6, 1])), folder / "sagittal.nii.gz")
    elif kind == ".npy":
        np.save(folder / "sagittal.npy", volume)
    else:
        for number, pixels in enumerate(volume):
            Image.fromarray(pixels).save(folder / "sagittal" / f"{number}.png", compress_level=1)


def cost(kind, count):
    folder = Path(mkdtemp(dir="."))
    for study in range(count):
        write(kind, np.roll(noise, study, axis=2), folder / "studies" / f"s{study}")
    variables = os.environ | {"CELLMRI_CACHE": str(folder / "cache")}
    said = subprocess.check_output([sys.executable, "-c", CHILD, folder / "studies"], env=variables)
    read, seconds, megabytes = map(float, said.split())
    assert read == count
    return {f"seconds for {count}": seconds, f"MB for {count}": megabytes}


noise = zoom(np.random.default_rng(0).integers(256, size=(24, 32, 32)), (1, 8, 8), order=1).astype(np.uint8)
growth = pd.DataFrame({kind: cost(kind, 8) | cost(kind, 80) for kind in ("NIfTI", ".npy", "PNG")}).T
growth.assign(**{"time grows": growth["seconds for 80"] / growth["seconds for 8"]}).round(2)
