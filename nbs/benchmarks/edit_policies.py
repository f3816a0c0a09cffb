# %% [markdown]
# # Edit policies on six ascidian embryos
#
# What do [edge replacement](../cells/18_proposals/01_operators.ipynb) and [division recovery](../cells/18_proposals/01_operators.ipynb) add to each
# recipe, held out?
#
# The data are six densely tracked *Phallusia* embryos (Guignard et al. 2020): **real** motion and divisions, with **simulated** detector
# errors and stage jumps, and no images. Link probabilities come from the geometric costs, fitted in two folds by embryo. Each policy is then
# fitted on three embryos, calibrated on two and scored on the sixth, in rotation. Every policy setting and gate is the default. Runs are kept
# under `CELLMRI_RUNS` if that is set, so that a second execution resumes.

# %%
import os
from pathlib import Path
from tempfile import mkdtemp

import numpy as np
import pandas as pd

from cellmri.app.cells_oof import cells_oof
from cellmri.app.cells_policy import cells_policy
from cellmri.base.datasets import fetch_dataset
from cellmri.base.files import read_record
from cellmri.cells.errors.taxonomy import classify_errors
from cellmri.cells.errors.views import plot_errors
from cellmri.cells.formats import read_lineages
from cellmri.cells.repair.edits import cell_spacing_um, spans
from cellmri.cells.repair.pipeline import STOCK_SPACING_UM
from cellmri.cells.repair.steps import SafeDivisionSettings
from cellmri.cells.results.reports import plot_gains

data, work = fetch_dataset("ascidian"), Path(os.environ.get("CELLMRI_RUNS") or mkdtemp())
os.environ["CELLMRI_LEDGER"] = str(work / "ledger")
truth = read_lineages(data)


def with_policies(recipe):
    """`cellmri cells oof DATA --dense --recipe RECIPE --folds 2 --no-final`, and `cellmri cells policy` on that run."""
    run = cells_oof(data, work / recipe, recipe=recipe, dense=True, folds=2, final=False)
    return run, cells_policy(work / recipe, work / f"{recipe}-policy")


def verdicts(run):
    print(*read_record(run.run.path / "verdicts.json", "verdicts")["policies"], sep="\n\n")


# %% [markdown]
# ## The baseline
#
# These cells are larger than the zebrafish nuclei that the `anchor` distances were made for, so we use `anchor-scaled`, which multiplies
# every distance by the spacing of the cells over 10 µm. Even then, safe division can reach few of the true divisions: daughters leap about
# half a spacing each.

# %%
stock, rows = SafeDivisionSettings(), {}
for name, lineage in truth.items():
    forks = lineage.edges[lineage.child_counts[lineage.edges[:, 0]] == 2]
    forks = forks[np.argsort(forks[:, 0], kind="stable")]
    nearer, sisters = spans(lineage, forks).reshape(-1, 2).min(axis=1), spans(lineage, forks[:, 1].reshape(-1, 2))
    needed, scale = (
        np.maximum(nearer / stock.reach_um, sisters / stock.sisters_um),
        cell_spacing_um(lineage) / STOCK_SPACING_UM,
    )
    rows[name] = scale, len(needed), (needed <= 1).sum(), (needed <= scale).sum()
pd.DataFrame.from_dict(
    rows, "index", columns=["scale", "divisions", "within stock gates", "within scaled gates"]
).round(2)

# %%
anchor, mended = with_policies("anchor-scaled")
errors = classify_errors({name: anchor.lineage(name) for name in truth}, truth, dense=True)
print(errors, end="\n\n")
print(
    "Dense score after each stage:",
    *(f"{name}: {score.objective:.4f}" for name, score in anchor.stage_scores().items()),
    sep="\n  ",
)
plot_errors(errors)

# %% [markdown]
# Most missed divisions are `connected_without_fork`, which one more edge would mend. Those with a missing daughter are beyond any edit.
#
# ## Policies on `anchor`

# %%
verdicts(mended)
gates = pd.read_csv(mended.run.path / "gates.csv")
assert gates[gates["policy"] == "recovery"]["passed"].all() and mended.origin.grade.held_out
assert mended.score().objective - anchor.score().objective >= 0.02

# %%
print(mended.score())
plot_gains(anchor.score(), mended.score())

# %% [markdown]
# ## Policies on `events`

# %%
events, edited = with_policies("events")
print(events.score(), end="\n\n")
verdicts(edited)

# %% [markdown]
# Division recovery is promoted on `anchor`, whose relink had removed every fork. Edge replacement finds next to nothing to do: after an
# assignment that links as many cells as it can, a wrong link's true target is seldom unclaimed. On `events`, which already weighs divisions
# against links, neither policy is promoted. Recovery raises the pooled score a little there, but one embryo loses.
