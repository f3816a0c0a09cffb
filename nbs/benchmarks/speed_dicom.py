# %% [markdown]
# # Speed: from a DICOM folder to the model's input
#
# The job is to turn a folder into windows of 224 × 224 pixels over 140 mm, twelve for each stack, scaled between two percentiles. Times are
# [CPU seconds on one thread](../base/15_stopwatch.ipynb), with the files in the operating system's cache. To repeat this:
# `make bench NBS=nbs/benchmarks/speed_dicom.py`; `pip install '.[bench]'` brings SimpleITK.
#
# cellmri starts from the bare folder: it sorts the files into stacks, finds their roles and sides, hashes them to find copies, and writes its cache.
# The peer is told which
# files make each stack and which slices are wanted. It reads every file once, and resamples only those slices, with linear interpolation.

# %%
import os
from pathlib import Path
from tempfile import mkdtemp

import numpy as np

from cellmri.base.datasets import fetch_dataset
from cellmri.base.stopwatch import hardware, has_peer, timed
from cellmri.knee.dicom import read_studies
from cellmri.knee.phantom import write_phantom
from cellmri.knee.preprocess.cache import StoredViews, prepare
from cellmri.knee.preprocess.views import ViewSettings, choose_stacks
from cellmri.knee.preprocess.windows import stack_windows

settings = ViewSettings()
print(hardware())
peer = has_peer("SimpleITK")


def from_cache(folder):
    views = StoredViews({study.uid: study.digest for study in prepare(folder, settings)})
    return [one.pixels for one in views.values()]


def from_files(folder):
    os.environ["CELLMRI_CACHE"] = mkdtemp(dir=".")
    return from_cache(folder)


def plan(folder):
    """For each stack, its files and the slices that are used."""
    for study in read_studies(folder).studies:
        chosen = choose_stacks(study.stacks, settings.roles).values()
        for stack in study.stacks:
            used = sorted(stack_windows(stack, settings).slices) if stack in chosen else []
            yield [str(one.file) for one in stack.slices], used


def with_simpleitk(stacks):
    import SimpleITK as sitk

    sitk.ProcessObject.SetGlobalWarningDisplay(False)

    def resampled(image):
        middle = np.array(image.TransformContinuousIndexToPhysicalPoint([(size - 1) / 2 for size in image.GetSize()]))
        corner = middle - np.reshape(image.GetDirection(), (2, 2)) @ ([settings.crop_mm / 2] * 2)
        grid = corner.tolist(), [settings.mm_per_pixel] * 2, image.GetDirection()
        cut = sitk.Resample(image, [settings.pixels] * 2, sitk.Transform(), sitk.sitkLinear, *grid, 0, sitk.sitkFloat32)
        return sitk.GetArrayFromImage(cut)

    for files, used in stacks:
        volume = sitk.ReadImage(files)
        if used:
            values = np.stack([resampled(volume[:, :, k]) for k in used])
            low, high = np.percentile(values[:, ::4, ::4], [0.5, 99.5]).astype(np.float32)
            yield ((values - low) * (255 / (high - low))).clip(0, 255).astype(np.uint8)


def race(folder):
    """The contestants take turns, so that a change in the machine's load touches them alike."""
    stacks = list(plan(folder))
    jobs = [lambda: from_files(folder), lambda: from_cache(folder), lambda: peer and list(with_simpleitk(stacks))]
    cold, warm, theirs = np.median([[timed(job).seconds for job in jobs] for _ in range(5)], axis=0)
    files, used = (sum(map(len, side)) for side in zip(*stacks, strict=True))
    print(f"{files} files, {used} of them used. Milliseconds a file:")
    print(f"cellmri {cold / files * 1000:.2f}, and from its cache {warm / files * 1000:.3f}")
    if peer:
        print(
            f"SimpleITK {theirs / files * 1000:.2f}. Ratio: {theirs / cold:.1f}, and from the cache {theirs / warm:.0f}"
        )


# %% [markdown]
# A **real** knee: 256 × 256 pixels, eight echoes of which one is used. Its time is mostly headers.

# %%
race(fetch_dataset("dicom/knee-multi-echo"))

# %% [markdown]
# Ten **simulated** studies at a clinical 384 × 384 pixels, in which every slice is used. Their time is mostly pixels.

# %%
race(write_phantom(Path("phantom"), 10, test_studies=0, experts=1, pixels=384) / "train_series")
