# %% [markdown]
# # A grid of experiments
#
# One comparison says little when seeds differ as much as recipes do. A *sweep* runs every combination of some recipes, settings and
# seeds on the same folds. Each point of the grid is an ordinary run, and the folds of all of them share one queue, so that no worker
# stands idle at the end of each run.
#
# | In the bank | Holds |
# |---|---|
# | `runs/NAME/` | The runs, for `compare` and `--model` |
# | `sweep.csv` | A row for each finished run, from this sweep and earlier ones |
# | `clean/`, `final-only/` | For knees: each run's out-of-fold predictions, as a member for `blend` |

# %%
#| default_exp app.sweep

# %%
#| exporti
import re
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import product
from math import prod
from pathlib import Path
from typing import Any, Literal

import pandas as pd

from cellmri.app.batch import report_run, run_steps, steps_of
from cellmri.app.cells_oof import cells_oof
from cellmri.app.knee_oof import knee_oof
from cellmri.base.errors import InputError, warn
from cellmri.base.files import fingerprint, read_record, write_record, writing
from cellmri.base.kernels import kernel_pool
from cellmri.base.limits import SWEEP_RUNS
from cellmri.base.runs import Run, locked, open_run
from cellmri.base.settings import flatten, overrides_for
from cellmri.base.tables import write_table
from cellmri.base.workers import cluster, map_tasks
from cellmri.cells import recipes as cell_recipes
from cellmri.cells.runs import CellRun
from cellmri.evidence.auc import macro_auc
from cellmri.evidence.bank import add_member, read_bank, read_member, start_bank
from cellmri.evidence.predictions import read_predictions
from cellmri.evidence.reference import read_reference
from cellmri.knee import recipes as knee_recipes

_TASKS: dict[str, Any] = {
    "cells": (cell_recipes.DEFAULT_RECIPE, cell_recipes.cell_recipe, cells_oof),
    "knee": (knee_recipes.DEFAULT_RECIPE, knee_recipes.knee_recipe, knee_oof),
}

# %% [markdown]
# ## The grid
#
# A point's name depends on that point alone, so a sweep that is given more seeds later finds the runs that it already has. Every
# point's settings are parsed here, so a misspelling in the last one is found before the first one trains.


# %%
#| exporti
@dataclass(frozen=True)
class _Point:
    recipe: str
    varied: Mapping[str, str]
    seed: int
    overrides: Sequence[str]

    @property
    def arm(self) -> str:
        """What the point shares with its other seeds."""
        return " ".join([self.recipe, *(f"{key}={value}" for key, value in sorted(self.varied.items()))])

    @property
    def name(self) -> str:
        plain = self.arm.replace(" ", "_").replace("=", "-")
        safe = re.sub(r"[^\w.+-]+", "-", plain)[:75].lstrip(".+-")
        return (safe if safe == plain else f"{safe}_{fingerprint(self.arm)[:6]}") + f"_seed{self.seed}"


def _grid(
    task: str,
    recipes: Sequence[str],
    vary: Mapping[str, Sequence[object]],
    seeds: Sequence[int],
    settings: str | Path | None,
    overrides: Sequence[str],
) -> list[_Point]:
    SWEEP_RUNS.check(len(recipes) * prod(map(len, vary.values())) * (len(seeds) or 1), "The grid")
    if "seed" in vary or not all(map(len, vary.values())):
        raise InputError(
            "Give each varied setting at least one value, as in train.epochs=10,20; and seeds with --seeds."
        )
    own = {recipe: overrides_for(recipe, settings, overrides) for recipe in recipes}
    for unused in set(overrides).difference(*own.values()):
        raise InputError(f"--set {unused} would have no effect, because the recipes in use are {', '.join(recipes)}.")
    points = {}
    each_seed: Sequence[int | None] = seeds or [None]
    for recipe, values, seed in product(recipes, product(*vary.values()), each_seed):
        varied = dict(zip(vary, map(str, values), strict=True))
        changes = varied if seed is None else varied | {"seed": str(seed)}
        all_changes = [*own[recipe], *(f"{recipe}.{key}={value}" for key, value in changes.items())]
        resolved = flatten(_TASKS[task][1](recipe, settings, all_changes))
        point = _Point(recipe, varied, resolved.get("seed", 0), all_changes)
        points[point.name] = point
    return list(points.values())


# %%
grid = _grid("knee", ["knee", "knee-quick"], {"train.epochs": [10, 20]}, [0, 1], None, ["knee-quick.views.pixels=24"])
assert len(grid) == 8 and grid[-1].name == "knee-quick_train.epochs-20_seed1"
assert ["pixels" in point.overrides[0] for point in grid] == [False] * 4 + [True] * 4
pd.DataFrame({"run": point.name, "arm": point.arm, "seed": point.seed} for point in grid)

# %% [markdown]
# ## The harvest
#
# Two points may predict alike, as when a varied setting turns out to do nothing. Both keep their rows, and the bank keeps one member.


# %%
#| exporti
def _outcome(run: Run) -> dict[str, object]:
    if run.task == "cells":
        cells = CellRun(run.path)
        return {"score": cells.score().objective, "grade": cells.origin.grade.level}
    predictions = read_predictions(run.path)
    return {"score": macro_auc(predictions.values, read_reference(run.path).labels), "grade": predictions.grade.level}


def _harvest(bank: Path, points: Sequence[_Point], runs: Sequence[Run]) -> pd.DataFrame:
    rows = read_record(bank / "sweep.json", "sweep")["runs"] if (bank / "sweep.json").exists() else {}
    members = {member.name for member in read_bank(bank)}
    for point, run in zip(points, runs, strict=True):
        if run.finished:
            rows[point.name] = {"run": point.name, "arm": point.arm, "seed": point.seed, **_outcome(run)}
        if run.finished and run.task == "knee" and point.name not in members:
            try:
                add_member(bank, read_member(run.path))
            except InputError as error:
                warn(str(error))
    table = pd.DataFrame(rows.values(), columns=["run", "arm", "seed", "score", "grade"]).sort_values(["arm", "seed"])
    write_record(bank / "sweep.json", "sweep", {"runs": rows})
    write_table(table, bank / "sweep.csv")
    return table.reset_index(drop=True)


# %% [markdown]
# A sweep is left alone overnight, so one point that diverges must not stop the others. They are finished and banked, and then the failures are raised.


# %%
#| export
def sweep(
    task: Literal["cells", "knee"],
    data: str | Path,
    out: str | Path,
    *,
    recipes: Sequence[str] = (),
    vary: Mapping[str, Sequence[object]] | None = None,
    seeds: Sequence[int] = (),
    settings: str | Path | None = None,
    overrides: Sequence[str] = (),
    final: bool = True,
    workers: int | None = None,
    devices: Sequence[str] = (),
    scheduler: str | None = None,
    overwrite: bool = False,
    **options: Any,
) -> pd.DataFrame:
    """Run every combination of recipe, varied setting and seed into a bank, and list its runs. A second call resumes.

    `score` is the tracking score or the macro AUC. Other keywords, such as `folds`, go to `cells_oof` or `knee_oof`.
    """
    bank, (default, _, oof) = Path(out), _TASKS[task]
    points = _grid(task, recipes or [default], vary or {}, seeds, settings, overrides)
    with ExitStack() as claims:
        claims.enter_context(writing(bank / "sweep.csv", inputs=[data, settings], overwrite=overwrite))
        start_bank(bank)
        for held in (cluster(scheduler), kernel_pool(), locked(bank)):
            claims.enter_context(held)
        runs = []
        for point in points:
            folder = (bank / "runs" / point.name).absolute()
            oof(data, folder, recipe=point.recipe, settings=settings, overrides=point.overrides, workers=0, **options)
            claims.enter_context(locked(folder))
            runs.append(open_run(folder))
        failures = run_steps([step for run in runs for step in steps_of(run, final)], workers, devices, patient=True)
        table = _harvest(bank, points, map_tasks(report_run, runs, "Reports", workers or 1, portable=True))
    if failures:
        finished = f"{bank / 'sweep.csv'} lists the runs that finished. Rerun to resume the others."
        raise InputError("\n".join([f"{len(failures)} of the folds failed. {finished}", *failures[:5]]))
    return table
