# %% [markdown]
# # A whole tracking experiment
#
# `cells_oof` is the command `cellmri cells oof` as a function. It finds the videos and splits them, claims the run folder, and has papermill
# execute `cells_fold` for each fold and for the final tracker, and then `cells_report`.

# %%
#| default_exp app.cells_oof

# %%
#| exporti
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np

from cellmri.app.batch import render_html, run_folds, run_notebook
from cellmri.base.errors import InputError, did_you_mean
from cellmri.base.files import atomic, fingerprint
from cellmri.base.runs import claim_run, finish_run
from cellmri.base.settings import settings_text
from cellmri.base.workers import cluster
from cellmri.cells.dataset import UNITS, cases_of, cut_videos, find_videos
from cellmri.cells.ensembling import BLENDS, BlendStudy, TrackerBlend, study_blend
from cellmri.cells.fold_training import resolve_learning
from cellmri.cells.lineage import Lineage
from cellmri.cells.linking.anchor_ilp import select_links
from cellmri.cells.plots import plot_alignment
from cellmri.cells.policy_runs import check_finished, held_out_videos
from cellmri.cells.recipes import DEFAULT_RECIPE, CellRecipe, cell_recipe
from cellmri.cells.repair.pipeline import repair
from cellmri.cells.reports import mismatch_of
from cellmri.cells.runs import CellRun, data_identity
from cellmri.cells.trials import FINER_UNITS, blank_policies
from cellmri.evidence.folds import ROLES, assign_folds, role_unit


# %%
#| export
def cells_oof(
    data: str | Path,
    out: str | Path,
    *,
    recipe: str | None = None,
    settings: str | Path | None = None,
    overrides: Sequence[str] = (),
    dense: bool = False,
    voxel: Sequence[float] | None = None,
    channel: int | None = None,
    tag: str | None = None,
    folds: int | str | Path | None = None,
    fold: int | None = None,
    group_by: str | None = None,
    final: bool = True,
    workers: int | None = None,
    devices: Sequence[str] = (),
    scheduler: str | None = None,
    say: Callable[[str], object] = print,
) -> CellRun:
    """Fit and score out of fold, by default in up to five folds by embryo. A second call resumes what is unfinished."""
    name, unit = recipe or DEFAULT_RECIPE, group_by or "embryo"
    chosen, videos = cell_recipe(name, settings, overrides), find_videos(data, voxel, channel, tag)
    shown = next((video for video in videos if video.is_movie), None)
    chosen, videos = resolve_learning(chosen, videos), cut_videos(videos, unit, chosen.parts, dense)
    cases = cases_of(videos)
    if unit not in cases:
        raise InputError(f"Videos cannot be grouped by '{unit}'. {did_you_mean(unit, UNITS)}")
    folds = int(np.clip(cases[unit].nunique(), 2, 5)) if folds is None else folds
    split = assign_folds(cases, unit, folds, np.random.default_rng(chosen.fold_seed))
    identity = data_identity(videos, dense) | {"folds": fingerprint(split.to_csv()), "unit": unit}
    with cluster(scheduler), claim_run(out, "cells", name, settings_text(chosen, "cells", name), data, identity) as run:
        if shown and not (picture := run.path / "truth.png").exists():
            with atomic(picture) as draft:
                plot_alignment(shown.truth(), shown.movie()).savefig(draft, dpi=120)
            say(
                f"The annotations are drawn over the image in {Path(out, picture.name)}. Check that they sit on nuclei."
            )
        run_folds(run, split, fold, final, workers, devices)
    return CellRun(out)


# %% [markdown]
# Settings and data are checked before the folder is claimed, so a mistake leaves nothing behind.

# %%
from tempfile import TemporaryDirectory

import pytest

with TemporaryDirectory() as folder:
    with pytest.raises(InputError, match="no annotated video"):
        cells_oof(folder, Path(folder, "run"))
    assert not Path(folder, "run").exists()

# %% [markdown]
# ## Policies and blends for a finished run
#
# `cells_policy` is the command `cellmri cells policy` as a function. Claiming the new folder writes its `settings.ini`, so the limits of the
# gates are on record before anything is fitted. Then papermill executes the `cells_policy` notebook, which does the work and is the report.

# %%
#| exporti


SEARCH = ("ilp.min_probability=0.5|0.3|0.1",)

# %% [markdown]
# Roles can be no coarser than the run's folds: a tracker that trained on another video of the same embryo has seen that embryo, whatever the policy does.


# %%
#| exporti
def _role_unit(cells: CellRun, group_by: str | None, roles: Sequence[str] = ROLES) -> str:
    units = cells.split.drop(columns="fold")
    if group_by in units and group_by not in units.loc[:, cells.unit :]:
        raise InputError(
            f"{cells.run.path} has folds by {cells.unit}, so nothing is held out by {group_by}. Leave out --group-by."
        )
    return role_unit(units.loc[:, cells.unit :], group_by, FINER_UNITS, roles)


def _with_policy_settings(
    parent: CellRun, recipe: str | None, settings: str | Path | None, overrides: Sequence[str]
) -> CellRecipe:
    for override in overrides:
        if not override.partition(".")[2].startswith("policy."):
            raise InputError(
                f"--set {override} is not a policy setting, such as {parent.run.recipe}.policy.folds. Use `cells oof`."
            )
    file = settings or (None if recipe else parent.run.path / "settings.ini")
    chosen = cell_recipe(recipe or parent.run.recipe, file, overrides).policy
    if not blank_policies(chosen):
        raise InputError("policy.steps is empty, so there is nothing to try. List replacement, recovery or both.")
    return replace(parent.recipe, policy=chosen)


# %%
#| export
def cells_policy(
    run: str | Path,
    out: str | Path,
    *,
    recipe: str | None = None,
    settings: str | Path | None = None,
    overrides: Sequence[str] = (),
    group_by: str | None = None,
) -> CellRun:
    """Try the edit policies on a finished run, and write the run `out`. Of another `recipe`, only `policy.*` is used."""
    parent = CellRun(run)
    check_finished(parent)
    if "parent" in parent.run.identity:
        raise InputError(f"{run} already ends with policies. Give the run of `cells oof` that it was made from.")
    if parent.run.path.resolve() in (Path(out).resolve(), *Path(out).resolve().parents):
        raise InputError(f"{out} is in the run {run}, and a finished run never changes. Choose another --out.")
    chosen, name = _with_policy_settings(parent, recipe, settings, overrides), parent.run.recipe
    identity = {**parent.run.identity, "parent": parent.run.hash, "roles": _role_unit(parent, group_by)}
    with claim_run(out, "cells", name, settings_text(chosen, "cells", name), parent.run.data, identity) as new:
        if not new.finished:
            run_notebook("cells_policy", new.path / "report.ipynb", run=new.path, parent=parent.run.path.absolute())
            render_html(new.path / "report.ipynb", f"cellmri: {new.path.name}")
            finish_run(new)
    return CellRun(out)


# %% [markdown]
# ## Two runs
#
# Blended candidates are detections and link probabilities, which is what the `anchor` graph stages take. So those stages are used whichever
# linker the runs had.


# %%
#| exporti
def _graph_stages(recipe: CellRecipe, candidates: Lineage) -> Lineage:
    linked = select_links(candidates, recipe.ilp, solver=recipe.link.solver, time_limit_s=recipe.link.time_limit_s)
    return repair(linked, recipe.repair, candidates=candidates)


def _graph_recipes(anchor: CellRun, search: Sequence[str]) -> dict[str, CellRecipe]:
    own = anchor.recipe.linker == "anchor"
    name, file = (anchor.run.recipe, anchor.run.path / "settings.ini") if own else ("anchor", None)
    options = []
    for key, _, values in (entry.partition("=") for entry in search):
        if not (values and key.startswith(("ilp.", "repair."))):
            raise InputError(
                f"--search {key} must list values of an ilp or repair setting, such as ilp.min_probability=0.3|0.5."
            )
        options.append([f"{key}={value}" for value in values.split("|")])
    return {
        "; ".join(choice) or name: cell_recipe(name, file, [f"{name}.{one}" for one in choice])
        for choice in product(*options)
    }


# %%
#| export
def blend_runs(
    anchor: str | Path,
    other: str | Path,
    *,
    search: Sequence[str] = SEARCH,
    blends: Sequence[TrackerBlend] = BLENDS,
    group_by: str | None = None,
) -> BlendStudy:
    """Would blending two runs help? `search` lists the graph settings to try, each as `key=value|value`."""
    first, second = CellRun(anchor), CellRun(other)
    if mismatch := mismatch_of(first, second):
        raise InputError(f"{anchor} and {other} cannot be blended. {mismatch} Make both from the same data.")
    graphs = {name: partial(_graph_stages, recipe) for name, recipe in _graph_recipes(first, search).items()}
    finer = max(first, second, key=lambda cells: cells.split[cells.unit].nunique())
    return study_blend(
        held_out_videos(first),
        held_out_videos(second),
        graphs,
        blends,
        group_by=_role_unit(finer, group_by, ROLES[1:]),
        reach_um=first.recipe.score.reach_um,
        rules=first.recipe.score.rules,
        dense=first.run.identity["dense"],
        dataset=Path(first.run.data).name,
    )


# %% [markdown]
# Everything is checked before the new folder is claimed, so a mistake leaves nothing behind.

# %%
from tempfile import TemporaryDirectory

import pytest

with TemporaryDirectory() as folder:
    with pytest.raises(InputError, match="not a run folder"):
        cells_policy(folder, Path(folder, "new"))
    assert not Path(folder, "new").exists()
