# %% [markdown]
# # Repairing anyone's lineages
#
# `cells_repair` is the command `cellmri cells repair` as a function. Someone who brings their own tracker's output has divisions worth keeping and
# tracks that they trust. So unless a recipe or steps are named, it only *adds*: it fills links that skip frames, and closes one-frame gaps where those are
# clearly more common than chance. Distances follow the spacing of the cells. The `anchor` recipe's chain, which makes every link anew, has to be asked for.

# %%
#| default_exp app.cells_repair

# %%
#| exporti
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from cellmri.base.errors import InputError, warn
from cellmri.base.files import writing
from cellmri.base.settings import load_settings
from cellmri.cells.formats import output_format, read_lineages, write_lineages
from cellmri.cells.lineage import Lineage
from cellmri.cells.recipes import CellRecipe, cell_recipe
from cellmri.cells.repair.pipeline import RepairSettings, repair_stages
from cellmri.cells.repair.steps import GapSettings

_GENTLE = RepairSettings(steps=("fill", "gaps"), scale=None, gaps=GapSettings(reach_um=8, min_excess=3))


def _settings(
    recipe: str | None, steps: str | None, file: str | Path | None, overrides: Sequence[str]
) -> RepairSettings:
    name = recipe or "anchor"
    if recipe is None and steps is None:
        gentle = load_settings(CellRecipe(repair=_GENTLE), "cells", name, file, overrides).repair
        return replace(gentle, steps=_GENTLE.steps) if gentle.steps == cell_recipe(name).repair.steps else gentle
    chosen = cell_recipe(name, file, [*overrides, *([f"{name}.repair.steps={steps}"] if steps else [])]).repair
    if not chosen.steps:
        raise InputError(f"The recipe '{name}' lists no repairs. Leave out --recipe, or name some with --steps.")
    return chosen


# %% [markdown]
# The result keeps the lineage after each step, so a step that does harm shows.


# %%
#| export
@dataclass(frozen=True, repr=False)
class Repaired:
    """For each video, its lineage as `given` and after each step."""

    stages: dict[str, list[tuple[str, Lineage]]]

    @property
    def lineages(self) -> dict[str, Lineage]:
        return {video: stages[-1][1] for video, stages in self.stages.items()}

    def to_frame(self) -> pd.DataFrame:
        rows = [
            (video, step, len(lineage), len(lineage.edges), int((lineage.child_counts >= 2).sum()))
            for video, stages in self.stages.items()
            for step, lineage in stages
        ]
        return pd.DataFrame(rows, columns=["video", "step", "nodes", "edges", "divisions"])

    def __repr__(self) -> str:
        return "\n".join(
            f"  {step}: {lineage}" if number else f"{video}: {lineage}"
            for video, stages in self.stages.items()
            for number, (step, lineage) in enumerate(stages)
        )


def cells_repair(
    lineage: str | Path | pd.DataFrame | Lineage,
    out: str | Path | None = None,
    *,
    steps: str | None = None,
    format: str | None = None,
    voxel: Sequence[float] | None = None,
    recipe: str | None = None,
    settings: str | Path | None = None,
    overrides: Sequence[str] = (),
    overwrite: bool = False,
) -> Repaired:
    """Run `steps` (such as "gaps,prune") or a recipe's repairs on each lineage, and write the last stage to `out`."""
    chosen = _settings(recipe, steps, settings, overrides)
    with writing(out, inputs=[lineage], overwrite=overwrite):
        videos = read_lineages(lineage, voxel)
        if out:
            output_format(Path(out), len(videos), format)
        if "relink" in chosen.steps and any(given.child_counts.max(initial=0) > 1 for given in videos.values()):
            warn("relink removes every division. To keep yours, leave it out of --steps, or name no recipe.")
        repaired = Repaired({name: [("given", one), *repair_stages(one, chosen)] for name, one in videos.items()})
        if out:
            write_lineages(repaired.lineages, out, format)
    return repaired


# %% [markdown]
# The **real** worm's lineage, with one detection in twenty lost. The gaps close, and no division goes.

# %%
import numpy as np

from cellmri.cells.examples import example_truth
from cellmri.cells.metric import score_lineages

truth = example_truth()
holed = truth.keep_nodes(np.random.default_rng(0).random(len(truth)) > 0.05)
repaired = cells_repair(holed)
before, after = (score_lineages(one, truth, 2.5, dense=True).objective for one in (holed, *repaired.lineages.values()))
assert after > before + 0.03 and repaired.to_frame()["divisions"].nunique() == 1
repaired
