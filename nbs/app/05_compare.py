# %% [markdown]
# # Comparing two results
#
# `compare` takes two things as they lie on disk, finds what they were scored against, and returns a verdict. A prediction table needs a
# table of truth. A run brings its own.

# %%
#| default_exp app.compare

# %%
#| exporti
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from cellmri.base.errors import InputError
from cellmri.base.files import fingerprint, sha256
from cellmri.base.runs import Run, claim_run, finish_run, open_run
from cellmri.evidence.bank import Member, member_name
from cellmri.evidence.blend_runs import write_blend
from cellmri.evidence.blending import blend
from cellmri.evidence.predictions import Predictions, read_predictions
from cellmri.evidence.reference import Reference, read_reference
from cellmri.evidence.repeats import half_splits, leave_one_out
from cellmri.evidence.scores import compare_predictions, disagreement
from cellmri.evidence.selection import Search, read_composition
from cellmri.evidence.trees import Mean
from cellmri.evidence.verdict import Verdict, judge

# %% [markdown]
# ## Prediction tables, and runs that hold them
#
# Of two runs' groupings we resample by the coarser, which gives the more cautious interval.


# %%
#| exporti
def _compare_tables(
    a: Path, b: Path, truth: str | Path | None, held_out: bool, sensitivity: bool, **reading: Any
) -> Verdict:
    sources = [truth] if truth is not None else [path for path in (a, b) if path.is_dir()]
    if not sources:
        raise InputError(f"{a} and {b} are tables, which hold no labels. Give those with --truth TRUTH.csv.")
    references = [read_reference(source, **reading) for source in sources]
    first, second = (read_predictions(path).declared() if held_out else read_predictions(path) for path in (a, b))
    if mismatch := disagreement(references[0], references[-1]):
        return judge(None, (first.grade, second.grade), (first.name, second.name), mismatch=mismatch)
    coarser = min(references, key=lambda reference: reference.grouping.nunique())
    reference = replace(references[0], groups=coarser.groups)
    verdict = compare_predictions(first, second, reference)
    checks = [check(first, second, reference) for check in (leave_one_out, half_splits) if sensitivity]
    return replace(verdict, notes=(*verdict.notes, *(note for check in checks for note in check.notes)))


# %% [markdown]
# ## Tracking runs


# %%
#| exporti
def _is_cell_run(path: str | Path) -> bool:
    return Path(path, "run.json").is_file() and open_run(path).task == "cells"


def _compare_cell_runs(a: str | Path, b: str | Path, truth: str | Path | None, held_out: bool) -> Verdict:
    from cellmri.cells.outside import compare_with_run
    from cellmri.cells.reports import compare_runs
    from cellmri.cells.runs import CellRun

    if truth is not None:
        raise InputError("Tracking runs bring their own truth. Leave out --truth.")
    if not all(Path(path, "run.json").exists() for path in (a, b)):
        return compare_with_run(a, b, held_out)
    return compare_runs(CellRun(a), CellRun(b))


# %%
#| export
def compare(
    a: str | Path,
    b: str | Path,
    truth: str | Path | None = None,
    *,
    held_out: bool = False,
    sensitivity: bool = False,
    **reading: Any,
) -> Verdict:
    """Is `b` better than `a`? Each is a run, a prediction table, or (against a tracking run) lineages.

    `held_out` vouches for tables that have no record. `sensitivity` adds the leave-one-out and half-split checks.
    Other keywords go to `read_reference`.
    """
    if any(map(_is_cell_run, (a, b))):
        return _compare_cell_runs(a, b, truth, held_out)
    return _compare_tables(Path(a), Path(b), truth, held_out, sensitivity, **reading)


# %%
import os
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

scratch = TemporaryDirectory()
os.environ["CELLMRI_LEDGER"] = scratch.name
folder, rng = Path(scratch.name), np.random.default_rng(0)
truth = pd.DataFrame({"tear": np.arange(200) % 2}).rename_axis("study")
truth.to_csv(folder / "truth.csv")
(truth + rng.normal(0, 1.0, truth.shape)).to_csv(folder / "old.csv")
(truth + rng.normal(0, 0.5, truth.shape)).to_csv(folder / "new.csv")
assert compare(folder / "old.csv", folder / "new.csv", folder / "truth.csv", held_out=True).outcome == "better"

# %% [markdown]
# ## A blend as a run
#
# `blend_run` claims a folder, blends, writes the result and executes the report. The folder is claimed first, so one that holds another
# experiment is refused before the search and not after it.


# %%
#| exporti
def _hashed(reference: Reference | None) -> str | None:
    if reference is None:
        return None
    tables = reference.labels, reference.grouping, reference.metadata.sort_index()
    return fingerprint([reference.kind, *(table.to_csv() for table in tables)])


def _identity(members: Sequence[Member], reference: Reference, options: Mapping[str, Any]) -> dict[str, Any]:
    described = {
        member.name: [member.predictions.hash, member.scale, repr(member.cost), member.predictions.grade.level]
        for member in members
    }
    folds = str(options.get("folds"))
    return {
        "members": described,
        "parents": sorted(open_run(member.run).hash for member in members if member.run and member.run.exists()),
        "labels": [_hashed(reference), _hashed(options.get("reports"))],
        "folds": sha256(folds) if Path(folds).is_file() else folds,
    }


# %%
#| export
def blend_run(
    members: Sequence[Member],
    reference: Reference,
    out: str | Path,
    how: Search | Mean | None = None,
    *,
    report: bool = True,
    **options: Any,
) -> Run:
    """Blend into the run folder `out`, with `report.html` unless told not to. Other keywords go to `blend`."""
    corrections = "; ".join(map(str, options.get("corrections", ())))
    lines = ["[blend]", "task = blend", f"method = {how or Search()!r}", f"corrections = {corrections}"]
    settings = "\n".join([*lines, f"final_only = {options.get('final_only', False)}", ""])
    fresh, unclaimed = not Path(out).exists(), not (Path(out) / "run.json").exists()
    with claim_run(out, "blend", "blend", settings, reference.name, _identity(members, reference, options)) as run:
        if run.finished:
            return run
        try:
            found = blend(members, reference, how, **options)
        except InputError:
            if unclaimed:  # Nothing was made, so the corrected command may use the same folder.
                (run.path / "run.json").unlink()
            if fresh:
                shutil.rmtree(run.path)
            raise
        write_blend(found, members, reference, run)
        if report:
            from cellmri.app.batch import render_html, run_notebook

            run_notebook("blend_report", run.path / "report.ipynb", run=run.path)
            render_html(run.path / "report.ipynb", f"cellmri: {run.path.name}")
        return finish_run(run)


# %% [markdown]
# ## Finding the test tables
#
# A member's table for new cases is given as `NAME=FILE`, as a file called `NAME.csv`, or inside a folder of such files. Tables of members
# that the blend does not use are ignored, so the whole folder can always be given.


# %%
#| exporti
def tables_for(run: Path, given: Sequence[str]) -> dict[str, Predictions]:
    wanted, files = read_composition(run).sources, dict[str, Path]()
    for text in given:
        name, _, file = ("", "", text) if Path(text).exists() else text.partition("=")
        if not file:
            raise InputError(f"{text} does not exist. Give a table, a folder of tables, or NAME=FILE.csv.")
        tables = [path for pattern in ("*.csv", "*.csv.gz", "*.xlsx") for path in sorted(Path(file).glob(pattern))]
        for path in tables if Path(file).is_dir() else [Path(file)]:
            if files.setdefault(name or member_name(path), path) != path and (name or member_name(path)) in wanted:
                raise InputError(
                    f"{path} is a second table for '{name or member_name(path)}'. Give one for each member."
                )
    return {name: read_predictions(file) for name, file in files.items() if name in wanted}


# %%
import os
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pytest

scratch = TemporaryDirectory()
os.environ["CELLMRI_LEDGER"] = scratch.name
folder, rng = Path(scratch.name), np.random.default_rng(0)
panel = Reference(pd.DataFrame({"tear": np.arange(100) % 2}).rename_axis("study"), "expert")
members = [Member(Predictions((panel.labels + 2 * rng.random((100, 1))) / 3, name).declared()) for name in "ab"]
assert blend_run(members, panel, folder / "run", report=False).finished
with pytest.raises(InputError, match="was made with other members"):
    blend_run(members[:1], panel, folder / "run", report=False)
