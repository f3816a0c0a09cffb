# %% [markdown]
# # Banks and blends on disk
#
# The [evidence chapters](../evidence/27_blending.ipynb) blend tables in memory. These are the steps around them that touch files: a blend as a run,
# a saved blend on test tables, and a bank's members. Each is one command.

# %%
#| default_exp app.blend

# %%
#| exporti
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from cellmri.base.errors import InputError
from cellmri.base.files import fingerprint, sha256, writing
from cellmri.base.runs import claim_run, finish_run, open_run
from cellmri.evidence.bank import (
    Cost,
    Member,
    add_member,
    list_members,
    member_name,
    read_bank,
    read_member,
    read_members,
)
from cellmri.evidence.blend_runs import apply_blend, write_blend
from cellmri.evidence.blending import Blend, blend
from cellmri.evidence.pairs import Contribution, contribution
from cellmri.evidence.predictions import Predictions, read_by_id, read_predictions, write_predictions
from cellmri.evidence.reference import Reference, read_reference
from cellmri.evidence.repeats import rank_agreement
from cellmri.evidence.scores import compare_tables
from cellmri.evidence.selection import Search, read_composition
from cellmri.evidence.trees import Mean, Operator, Scale

# %% [markdown]
# ## A blend as a run
#
# `blend_run` claims a folder, blends, writes the result and executes the report. The folder is claimed first, so one that holds another
# experiment is refused before the search and not after it. The search is deterministic, so a finished run gives the same blend again, and is not written to.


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
#| exporti
def blend_run(
    members: Sequence[Member],
    reference: Reference,
    out: str | Path,
    how: Search | Mean | None = None,
    *,
    report: bool = True,
    **options: Any,
) -> Blend:
    """Blend into the run folder `out`, with `report.html` unless told not to. Other keywords go to `blend`."""
    corrections = "; ".join(map(str, options.get("corrections", ())))
    lines = ["[blend]", "task = blend", f"method = {how or Search()!r}", f"corrections = {corrections}"]
    settings = "\n".join([*lines, f"final_only = {options.get('final_only', False)}", ""])
    fresh, unclaimed = not Path(out).exists(), not (Path(out) / "run.json").exists()
    with claim_run(out, "blend", "blend", settings, reference.name, _identity(members, reference, options)) as run:
        try:
            found = blend(members, reference, how, **options)
        except InputError:
            if unclaimed:  # Nothing was made, so the corrected command may use the same folder.
                (run.path / "run.json").unlink()
            if fresh:
                shutil.rmtree(run.path)
            raise
        if run.finished:
            return found
        write_blend(found, members, reference, run)
        if report:
            from cellmri.app.batch import render_html, run_notebook

            run_notebook("blend_report", run.path / "report.ipynb", run=run.path)
            render_html(run.path / "report.ipynb", f"cellmri: {run.path.name}")
        finish_run(run)
    return found


# %% [markdown]
# ## Applying it to test tables
#
# A member's table for new cases is given as `NAME=FILE`, as a file called `NAME.csv`, or inside a folder of such files. Tables of members
# that the blend does not use are ignored, so the whole folder can always be given.


# %%
#| exporti
def _tables_for(run: Path, given: Sequence[str]) -> dict[str, Predictions]:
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


def apply_to_tables(
    run: str | Path, tables: Sequence[str], out: str | Path, metadata: str | Path | None = None, overwrite: bool = False
) -> Predictions:
    """Apply a blend run to its members' test tables, and write the result."""
    found = _tables_for(Path(run), tables)
    with writing(out, inputs=[metadata, *(table.name for table in found.values())], overwrite=overwrite):
        columns, ids = read_by_id(metadata) if metadata else (None, None)
        blended = apply_blend(run, found, None if columns is None else columns.set_axis(ids))
        write_predictions(blended, out)
    return blended


# %% [markdown]
# ## Members from files
#
# A rank mean uses only the order of scores, so asking for one also says that the scale does not matter.


# %%
#| exporti
def scales_for(mean: Operator | None, scales: Mapping[str, Scale] | None) -> dict[str, Scale]:
    every: dict[str, Scale] = {"": "rank"} if mean == "rank" else {}
    return every | dict(scales or {})


# %%
#| export
def add_to_bank(
    bank: str | Path,
    source: str | Path,
    *,
    name: str | None = None,
    scale: Scale | None = None,
    held_out: bool = False,
    folds: str | Path | None = None,
    seconds: float | None = None,
    decoding: tuple[str, float] | None = None,
) -> Member:
    """Import a table or a run into a bank. Giving its `folds` vouches for it, as `held_out` does."""
    if decoding and seconds is None:
        raise InputError("--decoding goes with --seconds.")
    member = read_member(
        source, name=name, scale=scale, cost=None if seconds is None else Cost(seconds, *decoding or ())
    )
    return add_member(bank, member.declared(folds) if held_out or folds else member)


# %%
#| exporti
def describe_bank(bank: str | Path, truths: Sequence[tuple[str, str | Path]] = ()) -> str:
    """A bank's members, and on each (kind, file) of labels their scores, shelf by shelf, and their distance from the best."""
    members, references = (
        read_bank(bank),
        {f"{at} {kind}": read_reference(path, kind) for at, (kind, path) in enumerate(truths, 1)},
    )
    clean, final_only = (
        [member.predictions for member in members if member.clean == wanted] for wanted in (True, False)
    )
    parts: list[object] = [
        list_members(members).reset_index().to_string(index=False, na_rep="") if members else "The bank is empty."
    ]
    parts += [rank_agreement(shelf, references) for shelf in (clean, final_only) if shelf and references]
    parts += [
        compare_tables(clean, reference, against_best=True) for reference in references.values() if len(clean) > 1
    ]
    return "\n\n".join(map(str, parts))


def changed_pairs(
    base: str | Path,
    candidate: str | Path,
    truth: str | Path,
    *,
    weight: float = 0.5,
    mean: Operator | None = None,
    clip: float | None = None,
    scales: Mapping[str, Scale] | None = None,
    held_out: bool = False,
    reference: str | None = None,
    **reading: Any,
) -> Contribution:
    """What a candidate repairs and breaks in a base. Other keywords go to `read_reference`."""
    members = read_members([base, candidate], scales=scales_for(mean, scales), held_out=held_out)
    if len(members) != 2:
        raise InputError("Give two different members, such as BANK/clean/NAME.")
    labels = read_reference(truth, reference, **reading)
    return contribution(members[0], members[1], labels, weight=weight, mean=mean, clip=clip)


# %% [markdown]
# Three networks of the [sample](../evidence/07_sample.ipynb) as a run, and what that leaves on disk.

# %%
import os
from tempfile import TemporaryDirectory

from cellmri.evidence.sample import sample

scratch = TemporaryDirectory()
os.environ["CELLMRI_LEDGER"], out = str(Path(scratch.name, "ledger")), Path(scratch.name, "run")
panel, tables = sample("models/model_1", "models/model_2", "models/model_3")
found = blend_run([Member(table) for table in tables], panel, out, report=False)
assert open_run(out).finished and read_composition(out).tree == found.composition.tree
print(found.composition.tree, *sorted(path.name for path in out.iterdir()), sep="\n")
