# %% [markdown]
# # Your own predictions against a run
#
# Out-of-fold lineages from your own code have no record of what their models saw. You can vouch for them, which earns the grade `declared`.
# They are then scored against a run's truth, by that run's rules, so the two sides cannot differ in anything but the predictions.

# %%
#| default_exp cells.outside

# %%
#| exporti
from dataclasses import dataclass
from pathlib import Path

from cellmri.base.errors import InputError, first_few
from cellmri.base.files import sha256
from cellmri.cells.formats import read_videos
from cellmri.cells.metric import Score
from cellmri.cells.movies import in_image
from cellmri.cells.policy_runs import check_finished
from cellmri.cells.promotion import judge_change
from cellmri.cells.reports import looks_at, mismatch_of, paired_verdict
from cellmri.cells.runs import CellRun, score_cases
from cellmri.evidence.gates import Promotion, separation_gate
from cellmri.evidence.provenance import Grade, read_origin, worst
from cellmri.evidence.verdict import Verdict


# %%
#| exporti
@dataclass(frozen=True)
class _Side:
    name: str
    score: Score
    grade: Grade
    hash: str


def _imported(path: Path, cells: CellRun, held_out: bool) -> _Side:
    """Vouching lifts only the lack of a record. It cannot overrule one."""
    check_finished(cells)
    identity, truth = cells.run.identity, cells._truths
    voxel = tuple(identity["voxel"]) if identity["voxel"] else None
    pred, _ = read_videos(path, voxel, {name: lineage.voxel_um for name, lineage in truth.items()})
    if missing := [name for name in truth if name not in pred]:
        raise InputError(
            f"{path} has no lineage for {first_few(missing)}, which {cells.run.path} has. Predict every video."
        )
    for name, video in cells._videos.items():
        pred[name] = in_image(pred[name], video.movie()) if video.is_movie else pred[name]
    origin = read_origin(path, cells.unit)
    grade = Grade("declared", cells.unit) if held_out and not origin.parts else origin.grade
    return _Side(path.name, score_cases(cells, pred), grade, sha256(path))


def _sides(a: str | Path, b: str | Path, held_out: bool) -> tuple[CellRun, _Side, _Side]:
    runs = {path: CellRun(path) for path in map(Path, (a, b)) if (path / "run.json").exists()}
    if not runs:
        raise InputError(f"Neither {a} nor {b} is a run of `cells oof`. One must be, since it brings the truth.")
    cells, *others = runs.values()
    if others and (mismatch := mismatch_of(cells, others[0])):
        raise InputError(f"{mismatch} Make both runs from the same data.")
    own = {path: _Side(path.name, run.score(), run.origin.grade, run.run.hash) for path, run in runs.items()}
    first, second = (own.get(path) or _imported(path, cells, held_out) for path in map(Path, (a, b)))
    return cells, first, second


def compare_with_run(a: str | Path, b: str | Path, held_out: bool) -> Verdict:
    cells, first, second = _sides(a, b, held_out)
    grades, names = (first.grade, second.grade), (first.name, second.name)
    return paired_verdict(
        first.score, second.score, cells.unit, grades, names, looks_at(cells, first.hash, second.hash)
    )


# %% [markdown]
# ## The promotion table
#
# The limits are those in the baseline run's recipe, which was written before the challenger existed. The gates on edit counts, firing and
# replay belong to a fitted policy, and are left out.


# %%
#| export
def promotion_table(baseline: str | Path, challenger: str | Path, *, held_out: bool = False) -> Promotion:
    """The gates for a challenger against a baseline. One is a run; the other is a run, or a file or folder of lineages."""
    cells, first, second = _sides(baseline, challenger, held_out)
    separation = separation_gate(worst([first.grade, second.grade]), [])
    return judge_change(first.score, second.score, cells.recipe.policy.gates, also={"separation": separation})


# %% [markdown]
# Two folders of lineages are not enough, because neither brings truth. For a whole example, see the guide "Try your own idea".

# %%
import pytest

with pytest.raises(InputError, match="One must be"):
    promotion_table("old", "new")
