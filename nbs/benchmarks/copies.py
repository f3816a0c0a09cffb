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
# The hash sees a whole image in one orientation. It bears a crop of a pixel or two, but not a larger one, nor a mirror image.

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
for count in (500, 2000, 8000, 32000):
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
# learn, and any AUC above 0.5 is memory. The control has the folds that ids alone would give. One toss trains the small network. A single AUC on 120 cases
# strays by about 0.05, so 200 more tosses go to the best memoriser there is, which answers with the label of the nearest training image.

# %%
from dataclasses import replace

from sklearn.metrics import roc_auc_score

from cellmri.knee.cohorts import fitted_recipe, gather_cohort, split_cohort
from cellmri.knee.fitting import cross_validate
from cellmri.knee.recipes import knee_recipe

os.environ["CELLMRI_CACHE"], data = mkdtemp(), Path(mkdtemp())
for number, [image] in enumerate(list(radiographs.values())[:240:2]):
    Image.fromarray(image).save(data / f"first{number}.png")
    Image.fromarray(resized(image, 0.8)).save(data / f"second{number}.jpg", quality=85)
ids = pd.Index([f"{export}{number}" for export in ("first", "second") for number in range(120)], name="study")
tosses = np.tile(np.random.default_rng(0).integers(0, 2, (201, 120)), 2)
pd.DataFrame({"heads": tosses[0]}, ids).to_csv(data / "labels.csv")

changes = ["views.auto=roles,geometry,mirror", "views.pixels=24", "views.windows=1", "train.epochs=12"]
recipe = fitted_recipe(knee_recipe("knee-phantom", overrides=[f"knee-phantom.{one}" for one in changes]), data)
with warnings.catch_warnings(action="ignore"):
    cohort = gather_cohort(data, recipe)
blind = replace(cohort, studies=cohort.studies.assign(patient=cohort.studies.index))
likeness = np.corrcoef([cohort.views[study].pixels.ravel() for study in ids])

rows = {}
for name, its in {"copies together": cohort, "by id": blind}.items():
    split = split_cohort(its, 2)
    network, fold = cross_validate(its, recipe, split), split.set_index("study")["fold"][ids].to_numpy()
    nearest = np.where(fold[:, None] == fold, -1, likeness).argmax(axis=1)
    rows[name] = {
        "cases": split["patient"].nunique(),
        "network": round(roc_auc_score(tosses[0], network.values["heads"][ids]), 3),
        "nearest image, mean of 200": round(np.mean([roc_auc_score(toss, toss[nearest]) for toss in tosses[1:]]), 3),
        "grade": network.grade.level,
    }
pd.DataFrame(rows).T.rename_axis("folds")

# %% [markdown]
# The nearest image shows the leak and its removal. The network trains too briefly to memorise much: both of its scores are within two standard errors of 0.5.
# With folds by id, the grade is `seen`, because it too compares pixels.
