# %% [markdown]
# # Knee parts: what each is worth on the phantom
#
# **Every figure here is simulated.** The phantom's lesions are larger than life, its knees are nearly all alike, and its boxes are exact. These results
# show that each part works and what it costs. They do not establish clinical gains.
#
# Each [part](../guides/where_to_look.ipynb) is added alone to the `knee-quick` recipe, and trained on the same folds with the same seed. Labels are
# few on purpose: each fold's model learns from the reports of about 48 studies. The score is macro AUC against the simulator's truth. The table is
# written to `knee_ablation.csv` in the folder `out`.

# %% tags=["parameters"]
out = "."
studies = 96
folds = 2
epochs = 16

# %%
import os
import time
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from cellmri.base.figures import figure
from cellmri.base.tables import write_table
from cellmri.evidence.auc import auc_difference
from cellmri.knee.analysis.ablation import knocked_out
from cellmri.knee.cohorts import gather_cohort, split_cohort
from cellmri.knee.data.boxes import corners_of
from cellmri.knee.fitting import fit_model, held_out_logits, joined
from cellmri.knee.phantom import write_phantom
from cellmri.knee.recipes import knee_recipe

scratch = TemporaryDirectory()
os.environ["CELLMRI_LEDGER"] = os.environ["CELLMRI_CACHE"] = scratch.name
data = write_phantom(Path(scratch.name, "phantom"), studies, test_studies=0, experts=0, seed=1)
truth = pd.read_csv(data / "truth.csv", index_col=0)

# %%
mixers, close_ups = "model.mixers=norm,role,position,atlas", "views.kinds=whole,medial,lateral,patella"
PIECES = {
    "plain": [],
    "plain, another seed": ["seed=1"],
    "window transformer": [f"{mixers},transformer"],
    "finding queries": ["model.pooling=queries"],
    "sharpening, trained on half bags": [f"{mixers},sharpen", "train.augment.keep=0.5"],
    "acquisition embeddings": [f"{mixers},acquisition"],
    "report head": ["train.losses=findings,report"],
    "lesion head, no boxes": ["model.readouts=linear,lesion"],
    "boxes: spatial loss": ["train.losses=findings,spatial"],
    "boxes: lesion head and spatial loss": ["model.readouts=linear,lesion", "train.losses=findings,spatial"],
    "boxes: anatomy residual": ["model.routes=anatomy", "train.losses=findings,anatomy"],
    "boxes: ROI pooling": ["model.routes=roi"],
    "boxes: ROI pooling with locator": ["model.routes=roi", "model.lenses=locator", "train.losses=findings,locator"],
    "rule-based centre": ["views.centre=joint"],
    "regional crops": [close_ups],
    "regional crops through a gate": [close_ups, "model.routes=gate"],
    "attention-guided zoom": [
        close_ups,
        "model.lenses=zoom",
        "model.zoom.windows=2",
        "model.routes=gate",
        "model.gate.share=0.2",
        *(f"model.{part}.findings=Lateral Meniscus,Lateral OA,PF OA" for part in ("zoom", "gate")),
    ],
    "mirrored compartments": ["views.kinds=whole,medial half,lateral half", "model.readouts=linear,compartments"],
    "six channels": ["views.channels=roles"],
    "3D grid": ["model.readouts=linear,grid", "model.volume.cell_mm=12", "model.volume.width=8"],
}
shared = ["boxes.tables=boxes.csv", "views.regions.windows=2", "views.regions.depth_mm=20", f"train.epochs={epochs}"]
recipes = {
    piece: knee_recipe("knee-quick", overrides=[f"knee-quick.{key}" for key in (*shared, *keys)])
    for piece, keys in PIECES.items()
}
cohorts = {views: gather_cohort(data, recipe) for views, recipe in {one.views: one for one in recipes.values()}.items()}
cohort = cohorts[recipes["plain"].views]
split, patients = split_cohort(cohort, folds), cohort.studies["patient"]
truth = truth.loc[split["study"]]

# %% [markdown]
# ## One part at a time
#
# `delta` is the part's macro AUC minus the plain model's, and `low` to `high` is its 95% interval from a paired bootstrap over patients. `seconds` is
# the processor time, on one thread, to train and predict all folds from prepared views.


# %%
def out_of_fold(piece, predictors):
    own = cohorts[recipes[piece].views]
    by_fold = {fold: (one.provenance, held_out_logits(one, own, split, fold)) for fold, one in predictors.items()}
    predictions = joined(split, "patient", by_fold, piece)
    assert predictions.grade.level == "sealed"
    return predictions.values


def difference(control, candidate, findings=truth.columns):
    tables = (table[findings] for table in (control, candidate, truth))
    macro = auc_difference(*tables, patients, np.random.default_rng(0), resamples=2000).loc["macro"]
    return {"auc": macro["b"], **macro[["delta", "low", "high"]]}


fit_model(cohort, replace(recipes["plain"], train=replace(recipes["plain"].train, epochs=1)), split[:8])  # a warm-up
models, scores, rows = {}, {}, []
for piece, recipe in recipes.items():
    started, training = time.process_time(), {fold: split[split["fold"] != fold] for fold in sorted(set(split["fold"]))}
    models[piece] = {
        fold: fit_model(cohorts[recipe.views], recipe, cases).predictor for fold, cases in training.items()
    }
    scores[piece] = out_of_fold(piece, models[piece])
    seconds = time.process_time() - started
    rows.append({"piece": piece, **difference(scores["plain"], scores[piece]), "seconds": round(seconds, 1)})
table = pd.DataFrame(rows).round(4)
write_table(table, Path(out) / "knee_ablation.csv")
table.set_index("piece").round(3).rename_axis("piece (simulated data)")

# %%
with figure(size=(7.5, 5.5)) as (drawn, axes):
    shown = table[1:]
    colours = ["C1" if piece.startswith("boxes") else "C0" for piece in shown["piece"]]
    axes.axvline(0, color="0.7", linewidth=1)
    axes.hlines(shown["piece"], shown["low"], shown["high"], colors=colours)
    axes.scatter(shown["delta"], shown["piece"], c=colours, s=18)
    axes.set(xlabel="macro AUC minus the plain model's", title="Simulated data; parts that use boxes are orange")
    axes.invert_yaxis()
drawn

# %% [markdown]
# Read the first row first. Another seed alone moves the score by 0.02, with an interval that just clears zero, because the intervals hold the luck of
# the patients and not that of training. So a difference under about 0.05 says nothing here, and that covers the transformer, the queries, the
# acquisition embeddings, the report head, the lesion head alone, the rule-based centre, the zoom, six channels and the grid. Half bags lose about that much.
#
# With so few labels and steps the plain model has barely begun to find the lesions, and whatever tells it where to look gains far more than it would on a
# large cohort. Four of the five uses of boxes gain about 0.3. The spatial loss alone gains 0.06, and needs the lesion head to read its map. Close-ups and
# compartments need no boxes and gain 0.12 to 0.22, though their regions were placed with this phantom's anatomy in mind. The zoom chooses by an attention
# that has not yet learnt anything.
#
# ## Small lesions
#
# The same comparison on the four findings whose lesion boxes are smallest, against each of the two plain seeds.

# %%
lesions = cohort.boxes[cohort.boxes["kind"] == "lesion"]
volumes_ml = pd.Series(np.diff(corners_of(lesions), axis=1).prod(axis=(1, 2)) / 1000, lesions["finding"])
small = volumes_ml.groupby(level=0).median().nsmallest(4)
print("Median box, ml:", small.round(1).to_dict())
boxed, controls = [piece for piece in PIECES if piece.startswith("boxes")], ("plain", "plain, another seed")
gains = {(one, piece): difference(scores[one], scores[piece], small.index) for one in controls for piece in boxed}
pd.DataFrame(gains).T.rename_axis(["against", "piece"]).round(3)

# %% [markdown]
# On small lesions, the same four uses of boxes beat both plain seeds by at least 0.3.
#
# ## Knockouts
#
# The same trained models, with one part switched off in prediction. `delta` is now against the whole model.

# %%
switched = {
    "3D grid": ["grid", "grid.geometry", "grid.difference", "grid.anchors"],
    "sharpening, trained on half bags": ["sharpen"],
}
changes = {}
for piece, parts in switched.items():
    for part in parts:
        lessened = {fold: replace(one, network=knocked_out(one.network, [part])) for fold, one in models[piece].items()}
        changes[piece, part] = difference(scores[piece], out_of_fold(piece, lessened))
pd.DataFrame(changes).T.rename_axis(["model", "without"]).round(3)

# %% [markdown]
# The grid is hardly used after so short a training. Sharpening gives back a small part of what training on half bags lost.
#
# ## Finding regions without boxes
#
# On held-out studies: how far the centre of each finding's region is from that of its true anatomy box, and whether the locator gets the side right. The
# phantom's fields are all aimed within a few millimetres of one point, so we also move every frame by up to 15 mm, as a careless aim would.

# %%
anatomy = cohort.boxes[cohort.boxes["kind"] == "anatomy"].set_index(["study", "finding"])
rng, errors, sides = np.random.default_rng(0), [], []
for study, fold in zip(split["study"], split["fold"], strict=True):
    network, views = models["boxes: ROI pooling with locator"][fold].network, cohort.views[study]
    true = corners_of(anatomy.loc[study].loc[list(network.plan.findings)]).mean(axis=1)
    for aim, shift in (("as scanned", np.zeros(3)), ("moved", rng.uniform(-15, 15, 3))):
        notes = network.read({study: replace(views, centre_mm=views.centre_mm - shift)}).tokens.batch.notes
        target = true + shift * [-1 if views.side == "left" else 1, 1, 1]
        for name, region in (("usual region", network.plan.usual_mm), ("locator", notes["regions"][0])):
            errors.append((name, aim, np.linalg.norm(region.mean(dim=1).numpy() - target, axis=1).mean()))
        sides.append((aim, notes["side"].item() > 0))
print("Side right:", pd.DataFrame(sides).groupby(0)[1].mean().round(3).to_dict())
pd.DataFrame(errors, columns=["region", "aim", "mean error, mm"]).pivot_table(index="region", columns="aim").round(1)

# %% [markdown]
# The locator learns the side, though less surely once the frame is moved. It does little for regions: it corrects only 2 mm of a 15.5 mm miss, probably
# because no training knee was ever that far off. Where the aim varies, use the [rule-based centre](../knee/02_preprocess/01_crops.ipynb) as well.
