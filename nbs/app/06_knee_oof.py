# %% [markdown]
# # A whole knee experiment
#
# `knee_oof` is the command `cellmri knee oof` as a function. It gathers the cohort and splits it, claims the run folder, and has papermill
# execute `knee_fold` for each fold and for the final model, and then `knee_report`.

# %%
#| default_exp app.knee_oof

# %%
#| exporti
import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from cellmri.app.batch import _environments, render_html, run_folds, run_notebook
from cellmri.base.errors import InputError
from cellmri.base.files import fingerprint, sha256, write_text, writing
from cellmri.base.runs import claim_run, finish_run, open_run
from cellmri.base.settings import settings_text
from cellmri.base.training import pick_device
from cellmri.base.workers import cluster, on_cluster
from cellmri.evidence.cases.pseudonyms import without_key
from cellmri.evidence.seeds import further_seeds
from cellmri.knee.analysis.students import (
    MatchedStudents,
    equalised,
    lay_out,
    references_of,
    store_references,
    taught_by,
)
from cellmri.knee.cohorts import Cohort, fitted_recipe, gather_cohort, save_cohort, split_cohort
from cellmri.knee.fitting import check_parts
from cellmri.knee.forecast import Forecast, forecast_run
from cellmri.knee.recipes import DEFAULT_RECIPE, KneeRecipe, knee_recipe
from cellmri.knee.runs import KneeRun
from cellmri.knee.stages import anchored, check_borrowing

# %% [markdown]
# Tables given on the command line become part of the recipe, with absolute paths, so that a run's settings say all that taught it.


# %%
#| exporti
def chosen_recipe(
    name: str | None, settings: str | Path | None, overrides: Sequence[str], labels: Sequence[str | Path]
) -> KneeRecipe:
    chosen = anchored(knee_recipe(name, settings, overrides))
    tables = (*chosen.data.labels, *(str(Path(table).absolute()) for table in labels))
    return replace(chosen, data=replace(chosen.data, labels=tables))


# %% [markdown]
# Before anything is trained or claimed, the run [says what it will do](../knee/23_forecast.ipynb), for the folds that are still to be done.


# %%
#| exporti
def _announce(
    cohort: Cohort,
    name: str,
    recipe: KneeRecipe,
    split: pd.DataFrame,
    out: Path,
    folds: Sequence[int | None],
    workers: int | None,
    devices: Sequence[str],
) -> Forecast | None:
    if (out / "run.json").exists():
        run = open_run(out)
        folds = [fold for fold in folds if not (run.finished or run.step(fold).done)]
    if not folds:
        return None
    local = [{"CUDA_VISIBLE_DEVICES": ""}] if on_cluster() else _environments(devices, workers)
    gpu = next((device for device in devices if device.isdigit()), "cuda")
    device = pick_device(gpu if local[0]["CUDA_VISIBLE_DEVICES"] else "cpu")
    forecast = forecast_run(cohort, recipe, split, folds, device, min(len(local), len(folds)))
    elsewhere = "\nThat is for this machine alone; the cluster's workers will share the folds." * on_cluster()
    print(
        f"Recipe:  {name}, for {len(folds)} models on {len(split):,} studies\n{forecast}{elsewhere}",
        file=sys.stderr,
        flush=True,
    )
    forecast.require_room(out)
    return forecast


# %%
#| export
def knee_oof(
    data: str | Path,
    out: str | Path,
    *,
    recipe: str | None = None,
    settings: str | Path | None = None,
    overrides: Sequence[str] = (),
    findings: str | Path | None = None,
    labels: Sequence[str | Path] = (),
    folds: int | str | Path | None = None,
    fold: int | None = None,
    group_by: str | None = None,
    final: bool = True,
    workers: int | None = None,
    devices: Sequence[str] = (),
    scheduler: str | None = None,
    seeds: int = 1,
    overwrite: bool = False,
) -> KneeRun:
    """Train and score out of fold, by default in five folds by patient. A second call resumes what is unfinished."""
    name, unit = recipe or DEFAULT_RECIPE, group_by or "patient"
    chosen = chosen_recipe(name, settings, overrides, labels)
    with cluster(scheduler), writing(overwrite=overwrite):
        cohort = gather_cohort(data, chosen, findings=findings)
        chosen = fitted_recipe(chosen, data)
        if Path(out, "cohort", "studies.parquet").exists():
            cohort = cohort.named_as(pd.read_parquet(Path(out, "cohort", "studies.parquet"))["patient"])
        split = split_cohort(cohort, 5 if folds is None else folds, group_by=unit, seed=chosen.fold_seed)
        identity = cohort.hashes | {"folds": fingerprint(without_key(split.to_csv())), "unit": unit}
        identity |= check_borrowing(cohort, chosen, split)
        check_parts(cohort, chosen, split)
        if chosen.report.embeddings:
            identity["report embeddings"] = sha256(Path(data, chosen.report.embeddings))
        wanted = [*[None] * final, *split["fold"].unique()] if fold is None else [fold]
        forecast = _announce(cohort, name, chosen, split, Path(out), wanted, workers, devices)
        with claim_run(out, "knee", name, settings_text(chosen, "knee", name), data, identity) as run:
            if not (run.path / "cohort").exists():
                if findings:
                    write_text(run.path / "findings.yaml", Path(findings).read_text(encoding="utf-8-sig"))
                save_cohort(cohort, run.path / "cohort")
            if forecast and forecast.features and not on_cluster():
                forecast.features.fill()
            del forecast  # Its model is not needed while the folds train.
            run_folds(run, split, fold, final, workers, devices)
        same = partial(
            knee_oof, recipe=name, settings=settings, findings=findings, labels=labels, folds=folds, fold=fold
        )
        for folder, seed in further_seeds(out, name, chosen.seed, seeds):
            same(
                data, folder, overrides=[*overrides, seed], group_by=unit, final=False, workers=workers, devices=devices
            )
    return KneeRun(out)


# %% [markdown]
# `--check` stops once the cohort is gathered: every row that would be left out is listed, with the forecast, before any time goes into training.


# %%
#| exporti
def check_cohort(data: str | Path, out: str | Path, **options: Any) -> str:
    """Takes the keywords of `knee_oof`."""
    name = options.get("recipe") or DEFAULT_RECIPE
    chosen = chosen_recipe(name, options.get("settings"), options.get("overrides", ()), options.get("labels", ()))
    cohort = gather_cohort(data, chosen, findings=options.get("findings"))
    lines = [*(f"{place}: {why}" for place, why in cohort.excluded.items()), str(cohort)]
    try:
        split = split_cohort(cohort, options.get("folds") or 5, group_by=options.get("group_by") or "patient")
        wanted = [*[None] * options.get("final", True), *split["fold"].unique()]
        workers, devices = options.get("workers"), options.get("devices", ())
        _announce(cohort, name, fitted_recipe(chosen, data), split, Path(out), wanted, workers, devices)
    except InputError as error:
        lines.append(f"Training would stop: {error}")
    return "\n".join(lines)


# %% [markdown]
# ## Two tables of targets, one student
#
# `matched_students` is the command `cellmri knee students` as a function. It checks the data and both tables, lays out the two runs, and has
# papermill execute the notebook `knee_students`, which trains them and is the report.

# %% [markdown]
# A difference between two students says something about their targets only if nothing else differs.
# So both start from one recipe and seed, and share one split.
# The references are stored with the run, and both students are scored on the same ones.


# %%
#| exporti
def matched_students(
    data: str | Path,
    out: str | Path,
    a: str | Path = "literal",
    b: str | Path = "calibrated",
    *,
    truth: Sequence[str | Path] = (),
    findings: str | Path | None = None,
    recipe: str | None = None,
    settings: str | Path | None = None,
    overrides: Sequence[str] = (),
    folds: int | str | Path = 5,
    group_by: str = "patient",
) -> MatchedStudents:
    """Train the recipe's student on targets `a` and on `b`. A second call resumes what is unfinished."""
    if str(a) == str(b):
        raise InputError(f"Both students would be taught by {a}. Give two different tables.")
    name = recipe or DEFAULT_RECIPE
    base = knee_recipe(name, settings, overrides)
    recipes = [taught_by(base, str(targets)) for targets in (a, b)]
    names = [Path(a).name, Path(b).name] if Path(a).name != Path(b).name else [str(a), str(b)]
    cohorts = [gather_cohort(data, own, findings=findings) for own in recipes]
    base, *recipes = (fitted_recipe(one, data) for one in (base, *recipes))
    references = references_of(dict(zip(names, cohorts, strict=True)), truth)
    split = split_cohort(cohorts[0], folds, group_by=group_by, seed=base.fold_seed)
    identity = {
        "targets": names,
        "data": [cohort.hashes for cohort in cohorts],
        "folds": fingerprint(without_key(split.to_csv())),
        "references": list(references),
        "reference labels": fingerprint([reference.labels.to_csv() for reference in references.values()]),
    }
    with claim_run(out, "students", name, settings_text(base, "knee", name), data, identity) as run:
        if not run.finished:
            for letter, cohort, own in zip("ab", equalised(cohorts), recipes, strict=True):
                lay_out(run.path / letter, cohort, own, split, group_by)
            store_references(run.path, references)
            run_notebook("knee_students", run.path / "report.ipynb", run=run.path)
            render_html(run.path / "report.ipynb", f"cellmri: {run.path.name}")
            finish_run(run)
    return MatchedStudents(out)


# %% [markdown]
# What `--check` says of a few **simulated** studies.

# %%
import os
from tempfile import TemporaryDirectory

from cellmri.knee.phantom import write_phantom

folder = Path((scratch := TemporaryDirectory()).name)
os.environ["CELLMRI_CACHE"] = str(folder / "cache")
data = write_phantom(folder / "data", 4, test_studies=0, experts=0, pixels=32)
print(check_cohort(data, folder / "run", recipe="knee-quick", folds=2))
assert not (folder / "run").exists()
