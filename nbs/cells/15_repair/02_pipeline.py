# %% [markdown]
# # Repairs in order
#
# A recipe lists its repairs under `repair.steps`, and they run in that order. The `anchor` recipe has
#
# ```ini
# repair.steps = relink, prune, gaps, divisions, smooth
# ```
#
# Order matters: pruning first removes short pieces that closing a gap would have joined, and pruning last lets noise be joined into tracks that
# are long enough to stay. Your own step is `file.py:function`. It takes a lineage and returns one, and is also given `candidates` and `center` if it has
# parameters of those names.

# %%
#| default_exp cells.repair.pipeline

# %%
#| exporti
from collections.abc import Iterator
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any, TypeVar

from cellmri.base.errors import InputError
from cellmri.base.plugins import call_with, named_function
from cellmri.base.settings import Positive
from cellmri.cells.io.tables import blamed_on
from cellmri.cells.lineage import Lineage
from cellmri.cells.metric import without_repeats
from cellmri.cells.repair.edits import Center, cell_spacing_um
from cellmri.cells.repair.steps import (
    GapSettings,
    PruneSettings,
    RelinkSettings,
    SafeDivisionSettings,
    SmoothSettings,
    add_safe_divisions,
    close_gaps,
    fill_skips,
    prune,
    relink,
    smooth,
)

REPAIRS: dict[str, Any] = {
    "relink": relink,
    "prune": prune,
    "fill": fill_skips,
    "gaps": close_gaps,
    "divisions": add_safe_divisions,
    "smooth": smooth,
}
STOCK_SPACING_UM = 10.0
Scaled = TypeVar("Scaled")


# %%
#| exporti
@dataclass(frozen=True, kw_only=True)
class RepairSettings:
    """The steps and their settings. `scale` multiplies every distance; None takes it from the spacing of the cells."""

    steps: tuple[str, ...] = ()
    scale: Positive | None = 1.0
    relink: RelinkSettings = RelinkSettings()
    prune: PruneSettings = PruneSettings()
    gaps: GapSettings = GapSettings()
    divisions: SafeDivisionSettings = SafeDivisionSettings()
    smooth: SmoothSettings = SmoothSettings()


# %% [markdown]
# ## Larger and smaller cells
#
# The stock distances suit zebrafish nuclei, whose nearest neighbour is about 10 µm away. With `repair.scale = auto`, every distance grows in
# proportion to the spacing of the cells at hand, which needs no truth.


# %%
#| exporti
def scaled(settings: Scaled, factor: float) -> Scaled:
    """The same settings with each distance, a name ending in `_um`, multiplied."""
    given: Any = settings
    values = {field.name: getattr(given, field.name) for field in fields(given)}
    changes = {name: scaled(value, factor) for name, value in values.items() if is_dataclass(value)}
    changes |= {name: factor * value for name, value in values.items() if name.endswith("_um")}
    result: Scaled = replace(given, **changes)
    return result


def _checked(result: object, step: str) -> Lineage:
    """What a step returned, if it is a sound lineage."""
    if not isinstance(result, Lineage):
        raise InputError(f"The repair {step} returned {type(result).__name__}. Make it return a Lineage.")
    with blamed_on(f"The repair {step}"):
        if ((result.edges < 0) | (result.edges >= len(result))).any():
            raise InputError("An edge refers to a row that does not exist. Edges hold row numbers, not ids.")
        Lineage.from_ids(result.ids, result.frames, result.positions, result.ids[result.edges])
    return result


# %%
#| exporti
def repair_stages(
    lineage: Lineage, settings: RepairSettings, *, candidates: Lineage | None = None, center: Center | None = None
) -> Iterator[tuple[str, Lineage]]:
    """The name of each step, and the lineage after it."""
    steps = [(name, named_function(name, REPAIRS, "repair")) for name in settings.steps]
    if steps:
        lineage = without_repeats(lineage)
        factor = settings.scale or (cell_spacing_um(lineage) or STOCK_SPACING_UM) / STOCK_SPACING_UM
        settings = scaled(settings, factor)
    for name, step in steps:
        own_settings = [getattr(settings, name)] if hasattr(settings, name) else []
        lineage = _checked(call_with(step, lineage, *own_settings, candidates=candidates, center=center), name)
        yield name, lineage


def repair(
    lineage: Lineage, settings: RepairSettings, *, candidates: Lineage | None = None, center: Center | None = None
) -> Lineage:
    """The lineage after all the steps."""
    repaired = lineage
    for _, after in repair_stages(lineage, settings, candidates=candidates, center=center):
        repaired = after
    return repaired


# %% [markdown]
# Two pieces of three nodes each, with a gap between them. One order keeps the cell, and the other loses it.

# %%
from cellmri.cells.lineage import sketch

pieces = sketch("0:0 1:1 2:2", "4:4 5:5 6:6")
settings = RepairSettings(gaps=GapSettings(max_new_share=1))
assert len(repair(pieces, replace(settings, steps=("gaps", "prune")))) == 7
assert len(repair(pieces, replace(settings, steps=("prune", "gaps")))) == 0
assert scaled(settings, 2).gaps.reach_um == 24 and scaled(settings, 2).gaps.center_score == 0.2

# %% [markdown]
# ## On the worm
#
# The `anchor` chain on the [baseline tracker's](../25_examples.ipynb) lineage of the real worm. It was made for a linker that finds no divisions. On one
# that does, `relink` takes them all away, and the timid `divisions` step gives few back. That is why `cells repair` [does not run
# it](../../app/05_cells_repair.ipynb) unless asked.

# %%
import pandas as pd

from cellmri.base.figures import figure
from cellmri.cells.examples import example
from cellmri.cells.metric import score_lineages

worm, chain = example(), RepairSettings(steps=("relink", "prune", "gaps", "divisions", "smooth"), scale=None)
stages = {"given": worm.baseline, **dict(repair_stages(worm.baseline, chain))}
figures = pd.DataFrame(
    {name: score_lineages(one, worm.truth, 2.5, dense=True).dense[:3] for name, one in stages.items()}
).T
assert figures.loc["relink", "division_f1"] == 0 < figures.loc["given", "division_f1"]
with figure(size=(6.5, 2.8)) as (drawn, axes):
    figures.rename(columns=lambda name: name.replace("_", " ")).plot(ax=axes, marker="o", xlabel="after the step")
drawn
