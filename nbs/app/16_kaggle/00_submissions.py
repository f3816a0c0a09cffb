# %% [markdown]
# # Submissions, and what a leaderboard says of them
#
# Kaggle answers a bad file with "Submission Scoring Error", hours later, and no more. These checks say what is wrong, and in which rows.
# Everywhere else we forgive what a spreadsheet does to a table. Kaggle does not, so here the file must be plain.

# %%
#| default_exp app.kaggle.submissions

# %%
#| exporti
import csv
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from cellmri.base.errors import InputError, first_few, warn
from cellmri.base.tables import integers, name_key, numbers, read_table, refuse_rows
from cellmri.cells.io.tables import SUBMISSION, from_submission
from cellmri.cells.movies import open_movies
from cellmri.knee.findings import load_findings

_FIELDS = {"node": SUBMISSION[3:8], "edge": SUBMISSION[8:]}


# %%
#| exporti
def _header(path: Path) -> list[str]:
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        return next(csv.reader([file.readline(10_000)]), [])


def _require_header(path: Path, wanted: Sequence[str]) -> None:
    if _header(path) != list(wanted):
        raise InputError(f"{path}: the first line must be exactly {','.join(wanted)}. Write it so, with commas.")


def _require_cases(path: Path, found: Iterable[str], wanted: Iterable[str], noun: str) -> None:
    found, wanted = set(found), set(wanted)
    if missing := sorted(wanted - found):
        raise InputError(f"{path} has no row for the test {noun} {first_few(missing)}. Every one must appear.")
    if unknown := sorted(found - wanted):
        raise InputError(f"{path} has rows for {first_few(unknown)}, which is no test {noun}. Remove them.")


# %% [markdown]
# ## Lineages
#
# A merge, a third child or an edge that skips a frame does not make a submission invalid, but the score never rewards one. Those get a warning.


# %%
#| exporti
def _check_lineages(path: Path, table: pd.DataFrame, data: Path | None) -> str:
    _require_header(path, SUBMISSION)
    refuse_rows(table, "row_type", ~table["row_type"].isin(_FIELDS), "node or edge")
    refuse_rows(table, "id", table["id"] != np.arange(len(table)).astype(str), "the row's place, counted from 0")
    for kind, fields in _FIELDS.items():
        own = table["row_type"] == kind
        for field in fields:
            refuse_rows(
                table, field, own & ~table[field].str.fullmatch("[0-9]+"), f"a whole number from 0 in {kind} rows"
            )
            refuse_rows(table, field, ~own & (table[field] != "-1"), f"-1 except in {kind} rows")
    lineages = from_submission(table, {}, (1, 1, 1))
    if data is not None:
        movies = open_movies(data / "test" if (data / "test").is_dir() else data, voxel=(1, 1, 1), channel=0)
        _require_cases(path, lineages, movies, "video")
        for axis, field in enumerate("tzyx"):
            size = table["dataset"].map({name: movie.shape[axis] for name, movie in movies.items()})
            refuse_rows(table, field, integers(table, field) >= size, "inside the video, in voxels")
    unrewarded = {
        "nodes with two parents": sum((one.parent_counts > 1).sum() for one in lineages.values()),
        "nodes with over two children": sum((one.child_counts > 2).sum() for one in lineages.values()),
        "edges that do not lead to the next frame": sum(
            (np.diff(one.frames[one.edges]) != 1).sum() for one in lineages.values()
        ),
    }
    for what, count in unrewarded.items():
        if count:
            warn(f"{path} has {what} ({count:,}), which the score does not reward.")
    nodes = sum(map(len, lineages.values()))
    return f"{len(lineages):,} videos, {nodes:,} nodes and {len(table) - nodes:,} edges"


# %% [markdown]
# ## Findings
#
# AUC looks only at order, and a blend of ranks may stray a little outside 0 to 1. So a stray of up to one half is a warning; more is
# taken for logits or percentages.


# %%
#| exporti
def _check_findings(path: Path, table: pd.DataFrame, data: Path | None) -> str:
    columns, listing = ["StudyInstanceUID", *(finding.name for finding in load_findings(None))], None
    if data is not None:
        folder = data.parent if data.name == "test_series" else data
        if not (listing := next(filter(Path.is_file, (folder / "sample_submission.csv", folder / "test.csv")), None)):
            raise InputError(f"{data} has no sample_submission.csv or test.csv. Give the competition's folder.")
        columns = _header(listing) if listing.name == "sample_submission.csv" else columns
    _require_header(path, columns)
    ids, *findings = table.columns
    refuse_rows(table, ids, (table[ids] == "") | table[ids].duplicated(keep=False), "the id of one row only")
    if listing is not None:
        _require_cases(path, table[ids], read_table(listing).iloc[:, 0], "study")
    for finding in findings:
        refuse_rows(table, finding, table[finding].str.contains("[,−]"), "a number with a decimal point")
        values = numbers(table, finding)
        refuse_rows(table, finding, np.abs(values - 0.5) >= 1, "a probability")
        if np.abs(values - 0.5).max() > 0.5:
            warn(f"{path}: '{finding}' strays outside 0 to 1. AUC does not mind, but a scorer may check.")
        if len(values) > 1 and np.ptp(values) == 0:
            warn(f"{path}: '{finding}' is the same for every study, so its AUC will be 0.5.")
    return f"{len(table):,} studies and {len(findings)} findings"


# %%
#| exporti
def check_submission(path: str | Path, data: str | Path | None = None) -> str:
    """Say what a valid submission of either task holds, or raise. With the competition's `data`, it must cover the test set."""
    path, table = Path(path), read_table(path)
    if table.empty:
        raise InputError(f"{path} has a header but no rows.")
    check = _check_lineages if {"row type", "dataset"} & set(map(name_key, table)) else _check_findings
    held = check(path, table, None if data is None else Path(data))
    return f"{path} is valid: {held}." + ("" if data else " Give --data to check it against the test set.")


# %%
from tempfile import TemporaryDirectory

scratch = TemporaryDirectory()
submission = Path(scratch.name) / "submission.csv"
rows = [",".join(SUBMISSION), "0,a,node,1,0,3,40,50,-1,-1", "1,a,node,2,1,3,41,50,-1,-1", "2,a,edge,-1,-1,-1,-1,-1,1,2"]
submission.write_text("\n".join(rows))
assert "2 nodes and 1 edges" in check_submission(submission)
check_submission(submission).removeprefix(scratch.name + "/")

# %% [markdown]
# ## Reading one finding off a leaderboard
#
# A leaderboard shows only the macro AUC $M$ of $C$ findings. Two kinds of submission reveal a single finding's AUC $A$.
#
# Set every other column to a constant, and each of them scores exactly one half:
#
# $$A = C\,M_\text{probe} - \tfrac{C-1}{2}$$
#
# Or turn one column of a scored submission upside down, which changes its $A$ to $1 - A$, ties included:
#
# $$A = \tfrac12 + \tfrac{C}{2}\,(M_\text{base} - M_\text{inverted})$$
#
# The display's rounding is magnified with the score. One rounding error times $C$, or two times $C/2$, come to the same bound: $C/2$ steps of the display.
# It bounds rounding alone. Every probe is scored on the same public cases, so use them to find a weak finding, not to tune weights.


# %%
#| exporti
@dataclass(frozen=True)
class Probe:
    """One finding's AUC, and the most that the display's rounding can have moved it."""

    auc: float
    rounding: float

    def __post_init__(self) -> None:
        if not abs(self.auc - 0.5) <= 0.5 + self.rounding + 1e-9:
            raise InputError(f"These scores imply an AUC of {self.auc:.3f}. Check them, and the number of findings.")

    def __str__(self) -> str:
        return f"AUC {self.auc:.4f}, give or take {self.rounding:g} from rounding alone"


def constant_probe(macro: float, *, findings: int = 12, step: float = 0.001) -> Probe:
    """From the displayed score of a submission whose other columns are constant. `step` is the display's precision."""
    return Probe(findings * macro - (findings - 1) / 2, findings * step / 2)


def inverted_probe(base: float, inverted: float, *, findings: int = 12, step: float = 0.001) -> Probe:
    """From the displayed scores of a submission, and of the same with one column inverted."""
    return Probe(0.5 + findings * (base - inverted) / 2, findings * step / 2)


# %% [markdown]
# We play the host: score both probes on simulated labels, round to three decimals, and see whether the truth lies within the bound.

# %%
import pandas as pd

from cellmri.evidence.auc import auc, macro_auc

rng = np.random.default_rng(0)
hidden = pd.DataFrame(rng.random((400, 12)) < 0.3, columns=list("ABCDEFGHIJKL"))
submission = (1.5 * hidden + rng.normal(size=hidden.shape)).round(1)


def displayed(table):
    return round(macro_auc(table, hidden), 3)


by_constants = constant_probe(displayed((0 * submission + 0.5).assign(A=submission["A"])))
by_inversion = inverted_probe(displayed(submission), displayed(submission.assign(A=-submission["A"])))
for probe in (by_constants, by_inversion):
    assert probe.rounding == 0.006 and abs(probe.auc - auc(hidden["A"], submission["A"])) <= probe.rounding
    print(probe)
