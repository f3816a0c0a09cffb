# %% [markdown]
# # A blend on disk
#
# A blend is a run like any other, so it can be scored, compared, banked and blended again.
#
# | Path | Holds |
# |---|---|
# | `final/composition.json` | The composition for new cases |
# | `fold_K/composition.json` | The one that predicted fold K |
# | `oof/` | The nested predictions with their provenance, and the labels |
# | `scores.csv`, `coefficients.csv`, `summary.txt` | The scores side by side, each fit's direct coefficients, and what the command printed |

# %%
#| default_exp evidence.blend_runs

# %%
#| exporti
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from cellmri.base.figures import PALETTE, figure
from cellmri.base.files import read_record, write_record, write_text
from cellmri.base.runs import Run, open_run
from cellmri.base.tables import numbers, read_table, write_table
from cellmri.evidence.bank import Cost, Member, write_member_record
from cellmri.evidence.blending import Blend
from cellmri.evidence.cases.groups import with_pseudonyms
from cellmri.evidence.crossfit import cases_of, parts_by
from cellmri.evidence.predictions import Predictions, write_predictions
from cellmri.evidence.provenance import Origin, from_json, to_json
from cellmri.evidence.reference import Reference, write_reference
from cellmri.evidence.selection import read_composition, write_composition

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# %% [markdown]
# ## Writing
#
# Members that are runs are remembered by their hash, and by their path from the blend's folder, so a project can be moved as a whole.


# %%
#| exporti
def write_blend(found: Blend, members: Sequence[Member], reference: Reference, run: Run) -> None:
    sources = dict(found.composition.sources)
    for member in members:
        if member.run and member.name in sources:
            relative = Path(os.path.relpath(member.run, run.path.resolve())).as_posix()
            its_hash = open_run(member.run).hash if member.run.exists() else None
            sources[member.name] = replace(sources[member.name], run=relative, hash=its_hash)
    write_composition(replace(found.composition, sources=sources), run.path / "final")
    write_record(run.path / "final" / "provenance.json", "blend provenance", to_json(found.provenance))
    for fold, composition in found.by_fold.items():
        write_composition(composition, run.path / f"fold_{fold}")

    write_predictions(found.predictions, run.path / "oof" / "predictions.csv")
    write_reference(reference, run.path / "oof" / "truth.csv")
    seconds = found.composition.seconds
    write_member_record(run.path / "oof", found.composition.scale, Cost(seconds) if np.isfinite(seconds) else None)
    write_table(with_pseudonyms(cases_of(reference).assign(fold=found.folds)), run.path / "folds.csv")

    fits = {f"fold {fold}": composition for fold, composition in found.by_fold.items()} | {"final": found.composition}
    shares = pd.concat({fit: composition.coefficients for fit, composition in fits.items()}, names=["fit"])
    write_table(
        shares.rename_axis(columns="finding").stack().rename("coefficient").reset_index(), run.path / "coefficients.csv"
    )
    write_table(found.scores.table.reset_index(), run.path / "scores.csv")
    write_text(run.path / "summary.txt", f"{found}\n")


# %% [markdown]
# ## Applying
#
# The result keeps the members' records and adds the blend's own. Apply it to the very cases that it was searched on, and the grade is `seen`.


# %%
#| export
def apply_blend(
    run: str | Path, tables: Mapping[str, Predictions], metadata: pd.DataFrame | None = None
) -> Predictions:
    """A blend run's composition, applied to each member's predictions (by its name) for new cases."""
    composition = read_composition(run)
    values = composition.apply({name: table.values for name, table in tables.items()}, metadata)
    step = from_json(read_record(Path(run) / "final" / "provenance.json", "blend provenance"))
    unit = list(step.exposures[0].groups)[-1] if step.exposures else str(values.index.name or "case")
    inherited = [part for name in composition.sources for part in parts_by(tables[name], unit)]
    origin = Origin(unit, ((step, {unit: tuple(values.index.astype(str))}), *inherited))
    first = tables[next(iter(composition.sources))]
    return Predictions(values.rename_axis(first.values.index.name), Path(run).name, origin)


# %% [markdown]
# ## A picture of the search
#
# On the left is each score's gain over the plain mean. On the right is what each fold's search chose: where the folds disagree, the weights are mostly noise.


# %%
#| export
def plot_blend(run: str | Path) -> "Figure":
    """The scores of a blend run, and each fit's direct coefficients, averaged over findings."""
    from seaborn import heatmap

    folder = open_run(run, "blend").path
    scores, shares = read_table(folder / "scores.csv").iloc[::-1], read_table(folder / "coefficients.csv")
    auc, gain, low, high = (numbers(scores, name, blank=True) for name in ("auc", "gain", "gain_low", "gain_high"))
    shares = shares.assign(coefficient=numbers(shares, "coefficient"))
    grid = shares.pivot_table("coefficient", "member", "fit", sort=False).sort_values("final", ascending=False)
    with figure(1, 2, size=(10, max(3, 1 + 0.3 * len(grid)))) as (drawn, (left, right)):
        names = [f"{name}  {value:.4f}" for name, value in zip(scores["score"], auc, strict=True)]
        colours = [PALETTE[3] if name == "in-sample" else PALETTE[0] for name in scores["score"]]
        left.axvline(0, color="grey", linewidth=0.8)
        left.hlines(names, low, high, colours)
        left.scatter(gain, names, c=colours, zorder=3)
        left.set(xlabel="macro AUC over the plain mean (95% interval)", ylim=(-0.6, len(names) - 0.4))
        left.locator_params(axis="x", nbins=5)
        heatmap(grid, vmin=0, vmax=1, cmap="Blues", annot=True, fmt=".2f", cbar=False, linewidths=1, ax=right)
        right.set(xlabel="direct coefficient in each fit", ylabel="")
        right.tick_params(rotation=0, length=0)
    return drawn


# %% [markdown]
# Four networks of the [sample](07_sample.ipynb), blended on 600 exams, saved, and applied to the rest with their rows and columns in another order. The
# in-sample score is above the plain mean's; the nested score is not.

# %%
from tempfile import TemporaryDirectory

from cellmri.base.runs import claim_run
from cellmri.evidence.blending import blend
from cellmri.evidence.sample import sample

scratch = TemporaryDirectory()
os.environ["CELLMRI_LEDGER"] = scratch.name
reference, models = sample(*(f"models/model_{number}" for number in range(1, 5)))
tables, panel = {model.name: model.values for model in models}, replace(reference, labels=reference.labels[:600])

members = [Member(Predictions(table[:600], name).declared()) for name, table in tables.items()]
found = blend(members, panel)
with claim_run(Path(scratch.name) / "run", "blend", "blend", "[blend]\n", "panel", {}) as run:
    write_blend(found, members, panel, run)

new = apply_blend(run.path, {name: Predictions(table.iloc[:599:-1, ::-1]).declared() for name, table in tables.items()})
by_hand = sum(tables[name][600:] * weight for name, weight in found.composition.coefficients.iterrows())
assert np.allclose(new.values.sort_index(), by_hand) and new.grade.held_out
assert apply_blend(run.path, {member.name: member.predictions for member in members}).grade.level == "seen"
plot_blend(run.path)
