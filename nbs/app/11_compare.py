# %% [markdown]
# # `auc`, `compare` and `blend`
#
# Three functions of the short API need no images and no model, only tables from this project or any other. Each finds what its arguments were scored
# against, calls the [evidence layer](../evidence/14_scores.ipynb), and can write the [report](../evidence/29_report/02_page.ipynb). A table needs a table
# of truth. A run brings its own.

# %%
#| default_exp app.compare

# %%
#| exporti
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from cellmri.app.arguments import Side, Table, Tables, as_predictions, as_reference, is_bank, read_sides, sides_of
from cellmri.app.blend import blend_run, scales_for
from cellmri.base.errors import InputError
from cellmri.base.files import writing
from cellmri.base.runs import open_run
from cellmri.base.tables import write_table
from cellmri.evidence import blending
from cellmri.evidence.auc import macro_auc
from cellmri.evidence.bank import Member, read_members
from cellmri.evidence.comparison import Mismatch, Verdicts, compare_arms
from cellmri.evidence.corrections import Correction
from cellmri.evidence.crossfit import Folds
from cellmri.evidence.ledger import close_experiment, pending
from cellmri.evidence.predictions import Predictions
from cellmri.evidence.provenance import Grade, worst
from cellmri.evidence.reference import Reference, scores_for
from cellmri.evidence.repeats import half_splits, leave_one_out
from cellmri.evidence.report.page import Report, auc_report, comparison_report, leader
from cellmri.evidence.scores import AucScore, arm_name, compare_tables, disagreement, score_predictions
from cellmri.evidence.selection import Search
from cellmri.evidence.sites import within_site_auc
from cellmri.evidence.thresholds import operating_points
from cellmri.evidence.trees import Mean, Operator, Scale, checked_scale, read_tree
from cellmri.evidence.verdict import Verdict, judge

# %% [markdown]
# ## The reference, and the outputs
#
# Of several runs' groupings we resample by the coarsest, which gives the most cautious interval. Outputs are checked before the work, so a slip in a name
# costs no look at the reference.


# %%
#| exporti
def _reference(sides: Sequence[Side], truth: Table | None, kind: str | None, **reading: Any) -> Reference:
    runs = [one for _, seeds in sides for one in seeds[:1] if isinstance(one, Path) and one.is_dir()]
    if truth is None and not runs:
        raise InputError("Prediction tables hold no labels. Give those with --truth TRUTH.csv, or as `truth`.")
    first, *others = (as_reference(source, kind, **reading) for source in (runs if truth is None else [truth]))
    for mismatch in filter(None, (disagreement(first, other) for other in others)):
        raise Mismatch(mismatch)
    return replace(first, groups=min([first, *others], key=lambda one: one.grouping.nunique()).groups)


def _readers(given: Tables, truth: Table | None, reference: Reference) -> list[Predictions]:
    sides = sides_of({}, given)
    names = [Path(name).stem if isinstance(seeds[0], Path) else name for name, seeds in sides]
    return [
        replace(seeds[0], name=name)
        for name, seeds in zip(names, read_sides(sides, truth, reference, True), strict=True)
    ]


def _files(*given: Any) -> list[object]:
    """Everything that was given as input, one by one."""
    return [one for part in given for _, seeds in sides_of({}, part) for one in seeds]


def _check_page(report: str | Path | None) -> None:
    if report and Path(report).suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{report}: the report is one web page. End its name in .html.")


def _write_report(page: Report, path: str | Path, title: str) -> None:
    from cellmri.app.batch import write_page

    write_page(Path(path), f"cellmri: {title}", f"<h1>{title}</h1>\n{page._repr_html_()}")


# %% [markdown]
# ## Scoring
#
# A table from elsewhere has no record of what its model saw. `held_out=True` is your word that it saw none of these cases, and the grade says that it is
# only your word.


# %%
#| export
def auc(
    pred: Table,
    truth: Table | None = None,
    *,
    held_out: bool = False,
    reference: str | None = None,
    group_by: str | None = None,
    findings: Sequence[str] = (),
    metadata: str | Path | pd.DataFrame | None = None,
    site: str | None = None,
    threshold: str | None = None,
    folds: Folds = None,
    readers: Tables = (),
    table: str | Path | None = None,
    report: str | Path | None = None,
    overwrite: bool = False,
) -> AucScore:
    """AUC by finding and macro, with 95% intervals. `reference` is the kind of labels: expert, report-derived or external.

    `site` adds the AUC within the groups of that column, and `threshold` the operating points by that rule.
    `report` names an HTML page to write, on whose ROC curves `readers` are points.
    """
    _check_page(report)
    if len(sides := sides_of({"" if isinstance(pred, str | Path | Predictions) else "predictions": pred}, None)) != 1:
        raise InputError("`auc` scores one table or run. For several, use `compare`.")
    with writing(table, report, inputs=_files(pred, truth, metadata, readers), overwrite=overwrite):
        labels = _reference(sides, truth, reference, group_by=group_by, findings=findings, metadata=metadata)
        (seeds,) = read_sides(sides, truth, labels, held_out)
        score, first = score_predictions(seeds[0], labels), seeds[0]
        if len(seeds) > 1:
            each = ", ".join(f"{macro_auc(scores_for(seed, labels), labels.labels):.4f}" for seed in seeds)
            score = replace(
                score, notes=(f"This is the first of {len(seeds)} seeds, whose macros are {each}.", *score.notes)
            )
        more = [within_site_auc(first, labels, site)] if site else []
        more += [operating_points(first, labels, threshold, folds=folds)] if threshold else []
        if table:
            write_table(score.to_frame(), table)
        if report:
            page = auc_report(
                score, first, readers=_readers(readers, truth, labels), rule=threshold or "youden", folds=folds
            )
            _write_report(page, report, "Diagnostic performance")
    return replace(score, more=tuple(more))


# %% [markdown]
# ## Comparing
#
# Tracking runs and prediction tables meet in the same [comparison of arms](../evidence/11_comparison.ipynb). Sides that were scored against different
# truth are not an error of the user's typing but an answer, `invalid`, which can close an experiment.


# %%
#| exporti
def _is_cell_run(given: object) -> bool:
    return isinstance(given, Path) and (given / "run.json").is_file() and open_run(given).task == "cells"


def _lineage_verdicts(sides: Sequence[Side], held_out: bool, gates: bool, **choosing: Any) -> Verdicts:
    from cellmri.cells.outside import arms_of, promotion_table

    if not all(isinstance(seed, Path) for _, seeds in sides for seed in seeds):
        raise InputError("Beside a tracking run, give another run, or the path of a file or folder of lineages.")
    own = [
        [seed for seed in seeds if seeds[0] not in seed.parents] for _, seeds in sides
    ]  # A run finds the seeds inside it.
    each, groups, panel = arms_of([path for paths in own for path in paths], held_out)
    found, arms = iter(each), []
    for (name, _), paths in zip(sides, own, strict=True):
        seeds = [next(found) for _ in paths]
        scores, hashes = [one for seed in seeds for one in seed.scores], [one for seed in seeds for one in seed.hashes]
        arms.append(
            replace(seeds[0], name=name, grade=worst(seed.grade for seed in seeds), scores=scores, hashes=hashes)
        )
    verdicts = compare_arms(arms, groups, panel, **choosing)
    if not gates:
        return verdicts
    if len(verdicts) > 1:
        raise InputError("The promotion gates judge one candidate. Give one, or leave out --gates.")
    promotion = promotion_table(own[0][0], own[1][0], held_out=held_out)
    return Verdicts([replace(verdicts[0], notes=(*verdicts[0].notes, repr(promotion)))])


def _table_verdicts(
    tables: Sequence[Sequence[Predictions]], reference: Reference, sensitivity: bool, **choosing: Any
) -> Verdicts:
    verdicts = compare_tables(tables, reference, **choosing)
    if not sensitivity:
        return verdicts
    if len(verdicts) > 1:
        raise InputError("The sensitivity checks are of one pair. Give one candidate, or leave out --sensitivity.")
    checks = [
        note for check in (leave_one_out, half_splits) for note in check(tables[0][0], tables[1][0], reference).notes
    ]
    return Verdicts([replace(verdicts[0], notes=(*verdicts[0].notes, *checks))])


def _unpaired(sides: Sequence[Side], mismatch: Mismatch) -> Verdicts:
    def grade(source: Any) -> Grade:
        if _is_cell_run(source):
            from cellmri.cells.runs import CellRun

            return CellRun(source).origin.grade
        return (
            as_predictions(source, "", None, None, False).grade
            if Path(str(source), "run.json").is_file()
            else Grade("unknown", "")
        )

    (base, first), *others = ((name, grade(seeds[0])) for name, seeds in sides)
    return Verdicts([judge(None, (first, second), (base, name), mismatch=str(mismatch)) for name, second in others])


# %% [markdown]
# The baseline comes first, and a difference is always the candidate minus it. One candidate gives a `Verdict`, and several give `Verdicts`, which is a
# table of them. An experiment is looked up before the comparison, and closed by it. After the verdict comes the action that you planned for it.


# %%
#| export
def compare(
    a: Tables,
    b: Tables | None = None,
    truth: Table | None = None,
    *,
    held_out: bool = False,
    reference: str | None = None,
    group_by: str | None = None,
    findings: Sequence[str] = (),
    metadata: str | Path | pd.DataFrame | None = None,
    sensitivity: bool = False,
    gates: bool = False,
    experiment: str | None = None,
    readers: Tables = (),
    table: str | Path | None = None,
    report: str | Path | None = None,
    overwrite: bool = False,
) -> Verdict | Verdicts:
    """Is `b` better than `a`? Each is a run, a prediction table, or (against a tracking run) lineages.

    A list, dict or bank as `b` is several candidates, with simultaneous intervals. Two lists are the seeds of two recipes.
    With no `b`, each member of the bank or dict `a` is compared with the best. Other keywords are as in `auc`.
    """
    sides, plan, tables, labels = sides_of(a, b), experiment and pending(experiment), [], None
    if len(sides) < 2:
        raise InputError("It takes two to compare. Give a baseline and a candidate, or a bank with two members.")
    choosing: dict[str, Any] = {"experiment": experiment, "against_best": b is None or is_bank(a)}
    tracking = any(_is_cell_run(seeds[0]) for _, seeds in sides)
    if (tracking and truth is not None) or (gates and not tracking):
        raise InputError(
            "Tracking runs bring their own truth. Leave out --truth." if tracking else "--gates is for tracking runs."
        )
    _check_page(report)
    with writing(table, report, inputs=_files(a, b, truth, metadata, readers), overwrite=overwrite):
        try:
            if tracking:
                verdicts = _lineage_verdicts(sides, held_out, gates, **choosing)
            else:
                labels = _reference(sides, truth, reference, group_by=group_by, findings=findings, metadata=metadata)
                tables = read_sides(sides, truth, labels, held_out)
                verdicts = _table_verdicts(tables, labels, sensitivity, **choosing)
        except Mismatch as mismatch:
            verdicts = _unpaired(sides, mismatch)
        if plan:
            made = sides[1][1][0]
            close_experiment(plan.name, verdicts[0], made if isinstance(made, Path) else None)
            verdicts = Verdicts([replace(verdicts[0], action=plan.actions[verdicts[0].outcome])])
        if table:
            write_table(verdicts.to_frame(), table)
        if report:
            named = {arm_name(seeds): seeds[0] for seeds in tables}
            shown = (
                [*map(named.__getitem__, leader(verdicts).names), *_readers(readers, truth, labels)] if labels else []
            )
            _write_report(comparison_report(verdicts, shown, labels), report, "Did the change help?")
    return verdicts if len(verdicts) > 1 else verdicts[0]


# %% [markdown]
# ## Blending
#
# The mixture is your own tree, the result of a search, or the plain mean. An option that the chosen way would ignore is refused.


# %%
#| exporti
def _members(
    given: Tables, truth: Table, labels: Reference, scales: Mapping[str, Scale], held_out: bool
) -> list[Member]:
    paths = [given] if isinstance(given, str | Path) else given
    if isinstance(paths, list | tuple) and all(isinstance(path, str | Path) for path in paths):
        return read_members(paths, scales=scales, held_out=held_out)
    tables = [seeds[0] for seeds in read_sides(sides_of({}, given), truth, labels, held_out)]
    return [Member(one, checked_scale(one.values, scales.get(one.name, scales.get("")), one.name)) for one in tables]


# %%
#| export
def blend(
    members: Tables,
    truth: Table,
    out: str | Path | None = None,
    *,
    held_out: bool = False,
    mean: Operator | None = None,
    clip: float | None = None,
    scales: Mapping[str, Scale] | None = None,
    budget: float | None = None,
    per_finding: bool = False,
    final_only: bool = False,
    search: bool = True,
    tree: str | Path | Mean | None = None,
    corrections: Sequence[Correction] = (),
    prior_labels: Table | None = None,
    folds: Folds = None,
    reference: str | None = None,
    group_by: str | None = None,
    findings: Sequence[str] = (),
    metadata: str | Path | pd.DataFrame | None = None,
    report: bool = True,
    overwrite: bool = False,
) -> blending.Blend:
    """Search tables, runs or banks for a blend, and score it on cases that the search did not see.

    `members` is a list, a dict by name, or a bank. With `out`, the blend is kept there as a run.
    """
    asked = Search(mean=mean, clip=clip, budget=budget, per_finding=per_finding)
    if (tree and asked != Search()) or (not search and asked != Search(mean, clip)):
        raise InputError("--budget and --per-finding steer a search, and a --tree names its own means and clips.")
    labels = as_reference(truth, reference, group_by=group_by, findings=findings, metadata=metadata)
    found = _members(members, truth, labels, scales_for(mean, scales), held_out)
    written = read_tree(tree) if isinstance(tree, str | Path) else tree
    how = written or (asked if search else blending.plain_mean(found, asked, final_only))
    reports = None if prior_labels is None else as_reference(prior_labels, "report-derived", metadata=metadata)
    options: dict[str, Any] = {"corrections": corrections, "reports": reports, "folds": folds, "final_only": final_only}
    if out is None:
        return blending.blend(found, labels, how, **options)
    with writing(overwrite=overwrite):
        return blend_run(found, labels, out, how, report=report, **options)


# %% [markdown]
# Two DataFrames of the [sample](../evidence/07_sample.ipynb) to a verdict, in one call. They are two seeds of one network.

# %%
import os
from tempfile import TemporaryDirectory

from cellmri.evidence.sample import sample

scratch = TemporaryDirectory()
os.environ["CELLMRI_LEDGER"] = scratch.name

panel, models = sample("models/model_1", "models/model_2")
truth, (first, second) = panel.labels, (model.values for model in models)
verdict = compare(first, second, truth, held_out=True)
assert verdict.outcome == "unresolved" and verdict.difference.b == auc(second, truth).macro
verdict

# %%
blend({"first": first, "second": second}, truth, held_out=True).to_frame().round(4)
