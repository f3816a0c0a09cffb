# %% [markdown]
# # A whole knee experiment
#
# `knee_oof` is the command `cellmri knee oof` as a function. It gathers the cohort and splits it, claims the run folder, and has papermill
# execute `knee_fold` for each fold and for the final model, and then `knee_report`.

# %%
#| default_exp app.knee_oof

# %%
#| exporti
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from cellmri.app.batch import render_html, run_folds, run_notebook
from cellmri.base.errors import InputError
from cellmri.base.files import fingerprint, sha256, write_text
from cellmri.base.runs import claim_run, finish_run
from cellmri.base.settings import settings_text
from cellmri.base.workers import cluster
from cellmri.knee.analysis.students import (
    MatchedStudents,
    equalised,
    lay_out,
    references_of,
    store_references,
    taught_by,
)
from cellmri.knee.cohorts import gather_cohort, save_cohort, split_cohort
from cellmri.knee.fitting import check_parts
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
) -> KneeRun:
    """Train and score out of fold, by default in five folds by patient. A second call resumes what is unfinished."""
    name, unit = recipe or DEFAULT_RECIPE, group_by or "patient"
    chosen = chosen_recipe(name, settings, overrides, labels)
    with cluster(scheduler):
        cohort = gather_cohort(data, chosen, findings=findings)
    split = split_cohort(cohort, 5 if folds is None else folds, group_by=unit, seed=chosen.fold_seed)
    identity = cohort.hashes | {"folds": fingerprint(split.to_csv()), "unit": unit}
    identity |= check_borrowing(cohort, chosen, split)
    check_parts(cohort, chosen, split)
    if chosen.report.embeddings:
        identity["report embeddings"] = sha256(Path(data, chosen.report.embeddings))
    with cluster(scheduler), claim_run(out, "knee", name, settings_text(chosen, "knee", name), data, identity) as run:
        if not (run.path / "cohort").exists():
            if findings:
                write_text(run.path / "findings.yaml", Path(findings).read_text(encoding="utf-8-sig"))
            save_cohort(cohort, run.path / "cohort")
        run_folds(run, split, fold, final, workers, devices)
    return KneeRun(out)


# %% [markdown]
# Settings and data are checked before the folder is claimed, so a mistake leaves nothing behind.

# %%
from tempfile import TemporaryDirectory

import pytest

with TemporaryDirectory() as folder:
    with pytest.raises(InputError, match="has no table"):
        knee_oof(folder, Path(folder, "run"))
    assert not Path(folder, "run").exists()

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
#| export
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
    references = references_of(dict(zip(names, cohorts, strict=True)), truth)
    split = split_cohort(cohorts[0], folds, group_by=group_by, seed=base.fold_seed)
    identity = {
        "targets": names,
        "data": [cohort.hashes for cohort in cohorts],
        "folds": fingerprint(split.to_csv()),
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
# A mistake leaves nothing behind.

# %%
from tempfile import TemporaryDirectory

import pytest

with TemporaryDirectory() as folder:
    with pytest.raises(InputError, match="calibratd is no file"):
        matched_students(folder, Path(folder, "run"), "literal", "calibratd")
    assert not Path(folder, "run").exists()
