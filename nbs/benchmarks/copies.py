# %% [markdown]
# # Finding copies
#
# Does the [perceptual hash](../evidence/00_cases/01_copies.ipynb) find every copy, and nothing else? The images are **real**: 1,000 knee radiographs, two
# of each patient, and 447 lumbar MR slices of 218 studies. The copies are ours. The hash's constants were chosen on these same images, with copies of the
# same kinds.

# %%
import os
import time
import warnings
from io import BytesIO
from itertools import combinations
from pathlib import Path
from tempfile import mkdtemp

import numpy as np
import pandas as pd
from PIL import Image
from scipy.ndimage import zoom

from cellmri.base.datasets import fetch_dataset
from cellmri.base.figures import figure
from cellmri.evidence.cases.copies import copy_groups, hashes_in, signature, similarity


def read(file):
    return np.array(Image.open(file).convert("L"))


radiographs = {file.stem: [read(file)] for file in sorted(fetch_dataset("knee-xray").glob("images/*.png"))}
spines = {
    study.name: [read(file) for file in sorted(study.glob("*.png"))]
    for study in sorted(fetch_dataset("spine-mri").glob("studies/*"))
}

# %% [markdown]
# ## Planted copies
#
# Every case gets one copy, of each kind in turn, and originals and copies are searched together. A false pair is two different cases in one set.


# %%
def jpeg(image, quality):
    Image.fromarray(image.astype(np.uint8)).save(file := BytesIO(), "JPEG", quality=quality)
    return read(file)


def resized(image, factor, how=Image.Resampling.BILINEAR):
    return np.array(Image.fromarray(image).resize([round(factor * side) for side in image.shape[::-1]], how))


KINDS = {
    "12 bits, with an offset": lambda image: 16.0 * image - 1024,
    "negative": lambda image: 255 - image,
    "JPEG, quality 30": lambda image: jpeg(image, 30),
    "gamma 0.5": lambda image: np.round(255 * (image / 255) ** 0.5),
    "gamma 2": lambda image: np.round(255 * (image / 255) ** 2),
    "window of 10% to 90%": lambda image: image.clip(*np.percentile(image, [10, 90])),
    "size x 0.4": lambda image: resized(image, 0.4),
    "size x 0.6, nearest": lambda image: resized(image, 0.6, Image.Resampling.NEAREST),
    "size x 2, corners aligned": lambda image: zoom(image, 2, order=1),
    "gamma, size and JPEG": lambda image: jpeg(resized(255 * (image / 255) ** 0.7, 0.7), 60),
}


def planted(cases):
    """A row for each copy; the number of false pairs; and the similarities of images of different cases."""
    kinds = [list(KINDS)[number % len(KINDS)] for number in range(len(cases))]
    own = [signature(images) for images in cases.values()]
    copies = [signature(map(KINDS[kind], images)) for kind, images in zip(kinds, cases.values(), strict=True)]
    labels = np.reshape(copy_groups(own + copies), (2, -1))
    alike = [similarity(hashes_in(a), hashes_in(b)).min() for a, b in zip(own, copies, strict=True)]
    rows = pd.DataFrame({"kind": kinds, "found": (labels[0] == labels[1]) & (labels[0] != ""), "similarity": alike})
    members = pd.DataFrame({"label": labels.ravel(), "case": 2 * list(cases)}).query("label != ''")
    false_pairs = sum(len(list(combinations(set(names), 2))) for _, names in members.groupby("label")["case"])
    hashes = [hashes_in(text) for text in own]
    strangers = [similarity(hashes[at][:, None], np.concatenate(hashes[:at])).ravel() for at in range(1, len(hashes))]
    return rows, false_pairs, np.concatenate(strangers)


results = {"radiographs": planted(radiographs), "spine studies": planted(spines)}
for name, (rows, false_pairs, strangers) in results.items():
    print(
        f"{name}: {rows['found'].sum():,} of {len(rows):,} copies found, {false_pairs} false pairs; "
        f"the most similar of {len(strangers):,} pairs of other cases' images: {strangers.max():.2f}"
    )
summary = {"planted": ("found", "size"), "found": ("found", "sum"), "least similar": ("similarity", "min")}
pd.concat(
    {name: rows.groupby("kind", sort=False).agg(**summary) for name, (rows, *_) in results.items()}, axis=1
).round(2)

# %%
with figure(1, 2, (9, 3), sharey=True) as (drawn, panels):
    for panel, (name, (rows, _, strangers)) in zip(panels, results.items(), strict=True):
        for label, values in {"different cases": strangers, "copies": rows["similarity"]}.items():
            panel.hist(values, np.linspace(0, 1, 51), log=True, label=label)
        panel.axvline(0.6, color="grey", linestyle=":", label="the lowest bar")
        panel.set(title=name.capitalize(), xlabel="similarity")
    panels[0].set(ylabel="pairs")
    panels[1].legend()
drawn

# %% [markdown]
# The T1 and T2 slices of one spine study share their geometry exactly. Given as separate cases, some of them are taken for copies, and never a slice of
# another study. That errs on the safe side, since they belong in one fold.

# %%
slices = pd.DataFrame([(study, signature([image])) for study, images in spines.items() for image in images])
tied = slices.assign(label=copy_groups(slices[1])).query("label != ''").groupby("label")[0].nunique()
print(f"{len(tied)} sets within one study, of {len(spines)} studies; {(tied > 1).sum()} sets across studies")

# %% [markdown]
# ## What is not found
#
# The hash sees a whole image in one orientation. A shift, a crop, a border or a mirror image defeats it, which is also why the other knee is no copy.

# %%
BEYOND = {
    "cropped by 1% a side": lambda image: image[2:-2, 2:-2],
    "cropped by 5% a side": lambda image: image[8:-8, 8:-8],
    "mirrored": np.fliplr,
}
some = list(radiographs.values())[:100]
for name, change in BEYOND.items():
    labels = np.reshape(copy_groups([*map(signature, some), *(signature(map(change, one)) for one in some)]), (2, -1))
    print(f"{name}: {((labels[0] == labels[1]) & (labels[0] != '')).sum()} of 100 found")

# %% [markdown]
# ## Growth
#
# Larger collections are **simulated**: each hash draws every bit with the frequency that it has among the radiographs. Times are CPU seconds on one core.

# %%
from base64 import b64encode

rng, real = np.random.default_rng(0), np.concatenate([hashes_in(signature(one)) for one in radiographs.values()])
frequency, seconds = np.unpackbits(real, axis=1).mean(axis=0), {}
for count in (1000, 4000, 16000, 64000):
    signatures = [b64encode(np.packbits(rng.random(1024) < frequency)).decode() for _ in range(count)]
    start = time.process_time()
    assert not any(copy_groups(signatures))
    seconds[count] = time.process_time() - start
print(f"Time grows as n to the power {np.polyfit(np.log(list(seconds)), np.log(list(seconds.values())), 1)[0]:.2f}")
pd.Series(seconds, name="seconds").rename_axis("images").round(2).to_frame().T

# %% [markdown]
# ## Coin-flip labels
#
# 120 radiographs are exported twice, the second time smaller and as JPEG, under new ids. Each gets a label by the toss of a coin, so there is nothing to
# learn, and any AUC above 0.5 is memory. The control has the same small network and the folds that ids alone would give.

# %%
from dataclasses import replace

from sklearn.metrics import roc_auc_score

from cellmri.evidence.folds import assign_folds
from cellmri.knee.cohorts import fitted_recipe, gather_cohort, split_cohort
from cellmri.knee.fitting import cross_validate
from cellmri.knee.recipes import knee_recipe

os.environ["CELLMRI_CACHE"] = mkdtemp()
changes = ["views.auto=roles,geometry,mirror", "views.pixels=32", "views.windows=1", "train.epochs=30"]
recipe = knee_recipe("knee-phantom", overrides=[f"knee-phantom.{change}" for change in changes])
rows = []
for toss in range(3):
    data, coins = Path(mkdtemp()), np.random.default_rng(toss).integers(0, 2, 120)
    for number, [image] in enumerate(list(radiographs.values())[240 * toss :: 2][:120]):
        Image.fromarray(image).save(data / f"first{number}.png")
        Image.fromarray(resized(image, 0.8)).save(data / f"second{number}.jpg", quality=85)
    truth = pd.Series(
        np.tile(coins, 2), [f"{export}{number}" for export in ("first", "second") for number in range(120)]
    )
    truth.rename("heads").rename_axis("study").to_csv(data / "labels.csv")
    with warnings.catch_warnings(action="ignore"):
        cohort = gather_cohort(data, recipe)
    fitted = fitted_recipe(recipe, data)
    blind = replace(cohort, studies=cohort.studies.assign(patient=cohort.studies.index))
    by_id = assign_folds(blind.studies.reset_index()[["patient", "study"]], "patient", 3, np.random.default_rng(0))
    for folds, (its, split) in {"copies together": (cohort, split_cohort(cohort, 3)), "by id": (blind, by_id)}.items():
        found = cross_validate(its, fitted, split)
        auc = roc_auc_score(truth, found.values["heads"][truth.index])
        rows.append((folds, toss, split["patient"].nunique(), auc, found.grade.level))
table = pd.DataFrame(rows, columns=["folds", "toss", "cases", "auc", "grade"])
print(table.groupby("folds")["auc"].mean().round(3).to_string())
table.sort_values("folds").round(3)
