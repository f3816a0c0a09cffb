# %% [markdown]
# # Policies and blends for a finished run
#
# `cells_policy` is the command `cellmri cells policy` as a function. Claiming the new folder writes its `settings.ini`, so the limits of the
# gates are on record before anything is fitted. Then papermill executes the `cells_policy` notebook, which does the work and is the report.

# %%
#| default_exp app.cells_policy

# %%
#| exporti
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

from cellmri.app.batch import render_html, run_notebook
from cellmri.base.errors import InputError
from cellmri.base.files import writing
from cellmri.base.runs import claim_run, finish_run
from cellmri.base.settings import settings_text
from cellmri.cells.ensembling import BLENDS, BlendStudy, blends_of, study_blend
from cellmri.cells.lineage import Lineage
from cellmri.cells.outside import require_same_truth
from cellmri.cells.recipes import CellRecipe, cell_recipe, graph_stages
from cellmri.cells.results.policy_runs import held_out_videos
from cellmri.cells.runs import CellRun
from cellmri.cells.trials import FINER_UNITS, blank_policies
from cellmri.evidence.folds import ROLES, role_unit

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
#| exporti
def cells_policy(
    run: str | Path,
    out: str | Path,
    *,
    recipe: str | None = None,
    settings: str | Path | None = None,
    overrides: Sequence[str] = (),
    group_by: str | None = None,
    overwrite: bool = False,
) -> CellRun:
    """Try the edit policies on a finished run, and write the run `out`. Of another `recipe`, only `policy.*` is used."""
    parent = CellRun(run)
    parent.require_finished()
    if "parent" in parent.run.identity:
        raise InputError(f"{run} already ends with policies. Give the run of `cells oof` that it was made from.")
    chosen, name = _with_policy_settings(parent, recipe, settings, overrides), parent.run.recipe
    identity = {**parent.run.identity, "parent": parent.run.hash, "roles": _role_unit(parent, group_by)}
    text = settings_text(chosen, "cells", name)
    with writing(overwrite=overwrite), claim_run(out, "cells", name, text, parent.run.data, identity) as new:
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
def _linked(recipe: CellRecipe, candidates: Lineage) -> Lineage:
    return graph_stages(candidates, None, None, recipe).lineage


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
#| exporti
def blend_runs(
    anchor: str | Path,
    other: str | Path,
    *,
    search: Sequence[str] = (),
    weights: Sequence[float] = (),
    group_by: str | None = None,
) -> BlendStudy:
    """Would blending two runs help? `search` lists the graph settings to try, each as `key=value|value`, and `weights` those of `other`."""
    first, second = CellRun(anchor), CellRun(other)
    require_same_truth(first, second)
    graphs = {name: partial(_linked, recipe) for name, recipe in _graph_recipes(first, search or SEARCH).items()}
    finer = max(first, second, key=lambda cells: cells.split[cells.unit].nunique())
    return study_blend(
        held_out_videos(first),
        held_out_videos(second),
        graphs,
        blends_of(weights) if weights else BLENDS,
        group_by=_role_unit(finer, group_by, ROLES[1:]),
        reach_um=first.recipe.score.reach_um,
        rules=first.recipe.score.rules,
        dense=first.dense,
        dataset=Path(first.run.data).name,
    )


# %% [markdown]
# Each entry of `search` multiplies the settings that are tried. For both commands at work, see [Promote an edit policy](../guides/promote_a_policy.ipynb).

# %%
from types import SimpleNamespace

run = SimpleNamespace(recipe=cell_recipe())
tried = _graph_recipes(run, [*SEARCH, "repair.prune.min_nodes=3|6"])
assert len(tried) == 6 and {recipe.linker for recipe in tried.values()} == {"anchor"}
list(tried)
