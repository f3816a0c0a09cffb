# %% [markdown]
# # Where to look first
#
# Nobody proofreads a million links. But most errors are where the tracker itself was in doubt, so a list with the most doubtful events on
# top finds them without any truth. It works on anyone's lineage: we take its nodes as detections, price what else could have happened,
# and ask how well each of its events stands up.

# %%
#| default_exp cells.proofreading

# %%
#| exporti
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from cellmri.base.errors import InputError, first_few
from cellmri.base.tables import has_columns, read_table, refuse_rows
from cellmri.cells.detections import Detections
from cellmri.cells.formats import read_lineage
from cellmri.cells.io.annotations import with_tag
from cellmri.cells.io.tables import places
from cellmri.cells.lineage import Flags, Ints, Lineage, Voxel, checked_voxel, detected_nodes
from cellmri.cells.linking.events import Events
from cellmri.cells.linking.learned_costs import match_detections
from cellmri.cells.linking.linker import (
    LinkSettings,
    as_lineage,
    chances_of,
    choose,
    detected_ends,
    event_costs,
    marked,
)

# %% [markdown]
# An event is a link between two detected cells (across a `gap`, if nodes were interpolated between them, and a `division` if the cell
# forks on the way), or a track that `starts` or `ends` in mid-movie. Where the lineage brings its own link confidences they are used,
# since its tracker saw more than we can: the image, and the detections that it dropped.


# %%
#| exporti
def _links(lineage: Lineage, detected: Flags, chances: pd.Series) -> pd.DataFrame:
    arriving = np.flatnonzero(detected[lineage.edges[:, 1]])
    last, cells = lineage.edges[arriving].T
    parents = detected_ends(lineage, detected)[0][last]
    sure = chances.reindex(pd.MultiIndex.from_arrays([parents, cells]), fill_value=0.0).to_numpy()
    own = lineage.edge_data.get("confidence", np.full(len(lineage.edges), np.nan))[arriving]
    forks = np.bincount(parents[parents >= 0], minlength=len(lineage))[parents] > 1
    kinds = np.select([forks, lineage.frames[cells] - lineage.frames[parents] > 1], ["division", "gap"], "link")
    table = pd.DataFrame(
        {"event": kinds, "confidence": np.where(np.isnan(own), sure, own), "cell": cells, "from": parents}
    )
    return table[parents >= 0]


def _loose_ends(lineage: Lineage, detected: Flags, chances: pd.Series) -> list[pd.DataFrame]:
    loose = {
        "starts": (1, (lineage.parent_counts == 0) & (lineage.frames > lineage.frames.min())),
        "ends": (0, (lineage.child_counts == 0) & (lineage.frames < lineage.frames.max())),
    }
    tables = []
    for kind, (end, flags) in loose.items():
        cells = np.flatnonzero(flags & detected)
        linked = chances.groupby(level=end).sum().reindex(cells, fill_value=0.0).to_numpy()
        tables.append(pd.DataFrame({"event": kind, "confidence": (1 - linked).clip(0), "cell": cells, "from": -1}))
    return tables


def _described(lineage: Lineage, rows: Ints, name: str, prefix: str) -> pd.DataFrame:
    table = pd.DataFrame({name: lineage.ids[rows], f"{prefix}t": lineage.frames[rows]}, dtype="Int64")
    table[[prefix + axis for axis in "zyx"]] = lineage.positions[rows].round(4)
    return table.where(pd.Series(rows >= 0), axis=0)


def holds_verdicts(path: Path) -> bool:
    """Whether a file is a review that someone has begun to fill in."""
    return (
        path.is_file()
        and has_columns(path, ["verdict"])
        and bool((read_table(path, ["verdict"])["verdict"] != "").any())
    )


# %%
#| export
def review(lineage: Lineage, settings: LinkSettings = LinkSettings()) -> pd.DataFrame:
    """Every event, the most doubtful first, with the cell, its parent, and an empty `verdict` for you to fill in."""
    detected = detected_nodes(lineage)
    rows = np.flatnonzero(detected)
    events = pd.DataFrame({"event": "", "confidence": 0.0, "cell": rows[:0], "from": rows[:0]})
    if len(rows):
        chances = chances_of(
            event_costs(Detections.from_arrays(lineage.frames[rows], lineage.positions[rows]), settings)
        )[0]
        chances.index = pd.MultiIndex.from_arrays([rows[chances.index.get_level_values(end)] for end in (0, 1)])
        events = pd.concat([_links(lineage, detected, chances), *_loose_ends(lineage, detected, chances)])
    events = events.sort_values("confidence", kind="stable", ignore_index=True)
    cells, parents = (
        _described(lineage, events["cell"].to_numpy(), "id", ""),
        _described(lineage, events["from"].to_numpy(), "parent", "parent_"),
    )
    return pd.concat([events[["event", "confidence"]].assign(verdict=""), cells, parents], axis=1).assign(
        unit="micrometer"
    )


# %% [markdown]
# Some other tracker has swapped two cells in frame 3. Those two links come first.

# %%
from cellmri.cells.lineage import sketch

swapped = sketch("0:10 1:11 2:10 3:31 4:30", "0:30 1:31 2:30 3:11 4:10", "0:50 1:51 2:50 3:51 4:50")
doubts = review(swapped)
assert doubts["t"][:2].tolist() == [3, 3] and doubts["confidence"][1] < 0.1 < 0.8 < doubts["confidence"][2]
doubts.head(4).round(3)

# %% [markdown]
# ## Solving again, with your corrections
#
# One corrected link usually implies others: the cell that it displaced needs a parent too. So corrections are not pasted over the result.
# They become constraints, and the programme is solved again around them. A verified cell that no detector saw is added, and nothing that
# a person has verified is ever dropped.

# %%
#| exporti


_YES, _NO = ("yes", "y", "true", "1", "keep", "verified"), ("no", "n", "false", "0", "reject", "rejected")

# %% [markdown]
# ## What a person says
#
# | File | Meaning |
# |---|---|
# | Any lineage | Every cell and link in it is verified. |
# | A review, or a plain lineage table, with a `verdict` column | `yes` verifies the row's link and `no` forbids it. Empty rows say nothing. |
#
# Cells are recognised by frame and position, never by id, so corrections outlive a change of detector.


# %%
#| export
@dataclass(frozen=True)
class Curation:
    """Cells and links that must be in the lineage, and links that must not."""

    verified: Lineage
    rejected: Lineage


# %%
#| exporti
def _verdicts(table: pd.DataFrame) -> tuple[Flags, Flags]:
    said = table["verdict"].str.casefold()
    refuse_rows(table, "verdict", ~said.isin(["", *_YES, *_NO]), "yes, no or empty")
    return said.isin(_YES).to_numpy(), said.isin(_NO).to_numpy()


def _listed_links(table: pd.DataFrame, voxel: Voxel | None) -> Lineage:
    """The cells and links of some rows of a review table. A row with no parent is a cell alone."""
    linked = (table["parent_t"] != "").to_numpy()
    parents = (
        table[linked]
        .drop(columns=list("tzyx"), errors="ignore")
        .rename(columns=lambda name: name.removeprefix("parent_"))
    )
    ends = np.concatenate([np.column_stack(places(part, voxel)) for part in (table, parents)])
    cells, rows = np.unique(ends, axis=0, return_inverse=True)
    return Lineage.from_ids(
        range(len(cells)), cells[:, 0], cells[:, 1:], np.column_stack([rows[len(table) :], rows[: len(table)][linked]])
    )


def _some_links(lineage: Lineage, rows: Flags) -> Lineage:
    chosen = lineage.keep_edges(rows[lineage.edges[:, 1]])
    return chosen.keep_nodes(rows | (chosen.child_counts > 0))


def _across_gaps(lineage: Lineage) -> Lineage:
    """Each link drawn between the detected cells at its two ends, since no detection stands for an interpolated node."""
    above, below = detected_ends(lineage, detected_nodes(lineage))
    ends = np.column_stack([above[lineage.edges[:, 0]], below[lineage.edges[:, 1]]])
    return replace(lineage, edges=np.where(ends >= 0, ends, lineage.edges))


# %%
#| export
def read_curation(path: str | Path, voxel: Sequence[float] | None = None, *, tag: str | None = None) -> Curation:
    """Verdicts from a table, or a whole lineage as verified; with `tag`, only its spots that carry that tag."""
    path, nothing = Path(path), Lineage.from_ids([], [], [], [])
    is_table = path.name.lower().endswith((".csv", ".csv.gz", ".tsv", ".xlsx"))
    table = (
        read_table(path, [], ["verdict", "unit", *"tzyx", *(f"parent_{axis}" for axis in "tzyx")])
        if is_table
        else pd.DataFrame()
    )
    if tag:
        return Curation(with_tag(read_lineage(path, voxel), tag), nothing)
    if "verdict" not in table:
        return Curation(read_lineage(path, voxel), nothing)
    yes, no = _verdicts(table)
    if "parent_t" in table:
        refuse_rows(
            table,
            "verdict",
            no & (table["parent_t"] == ""),
            "yes or empty where a track starts or ends (to join it to a cell, fill in the parent's columns)",
        )
        size = None if voxel is None else checked_voxel(voxel)
        return Curation(_listed_links(table[yes], size), _listed_links(table[no], size))
    lineage = read_lineage(path, voxel)
    return Curation(_some_links(lineage, yes), _across_gaps(lineage).keep_edges(no[lineage.edges[:, 1]]))


# %% [markdown]
# ## From cells to detections
#
# A verified cell takes over the detection that lies within `reach_um` of it, and moves it to where the person put it. The rest are
# appended, with the best score.


# %%
#| exporti
@dataclass(frozen=True)
class Constraints:
    """Detections with the verified cells among them, the rows of those, and the links that are `fixed` and `forbidden`."""

    detections: Detections
    curated: Ints
    fixed: Ints
    forbidden: Ints


def _check(verified: Lineage) -> None:
    backwards = verified.edges[np.diff(verified.frames[verified.edges], axis=1)[:, 0] <= 0, 1]
    faults = {"two parents": verified.parent_counts > 1, "more than two children": verified.child_counts > 2}
    for fault, flags in (
        faults | {"a parent that is not in an earlier frame": np.isin(np.arange(len(verified)), backwards)}
    ).items():
        if flags.any():
            cells = (
                f"frame {t} at {place.round(1).tolist()}"
                for t, place in zip(verified.frames[flags], verified.positions[flags], strict=True)
            )
            raise InputError(f"The verified links give a cell {fault}: {first_few(cells, 3)}. Withdraw one of them.")


def constraints_on(detections: Detections, curation: Curation, reach_um: float) -> Constraints:
    verified = replace(curation.verified, edges=np.unique(curation.verified.edges, axis=0), edge_data={})
    _check(verified)

    def rows_of(cells: Lineage, among: Detections) -> Ints:
        match, rows = match_detections(among, cells, reach_um), np.full(len(cells), -1)
        rows[match[match >= 0]] = np.flatnonzero(match >= 0)
        return rows

    rows = rows_of(verified, detections)
    new = rows < 0
    rows[new] = len(detections) + np.arange(new.sum())
    positions = np.concatenate([detections.positions, verified.positions[new]])
    positions[rows] = verified.positions
    scores = np.append(detections.scores, np.full(new.sum(), detections.scores.max(initial=1)))
    detections = Detections(np.append(detections.frames, verified.frames[new]), positions, scores, detections.voxel_um)
    fixed, forbidden = rows[verified.edges], rows_of(curation.rejected, detections)[curation.rejected.edges]
    if len(both := fixed[_among(fixed, forbidden)]):
        raise InputError(
            f"A link into frame {first_few(detections.frames[both[:, 1]])} is both verified and rejected. Withdraw one verdict."
        )
    return Constraints(detections, rows, fixed, forbidden)


# %% [markdown]
# ## From links to events
#
# An event goes if it contradicts a verdict. A verified link is put on offer, however unlikely it looked, and is then all that its two
# slots can be used for, except that a mother with one verified daughter may still have another. A large bonus does the rest: the slots
# are too valuable to leave empty.


# %%
#| exporti
def _among(pairs: Ints, listed: Ints) -> Flags:
    return np.isin(pairs[:, 0] * 2**32 + pairs[:, 1], listed[:, 0] * 2**32 + listed[:, 1])


def constrained(events: Events, limits: Constraints) -> Events:
    count, (sources, first, second) = len(events.scene), events.rows.T
    parent = np.full(count + 1, -1)  # The extra entry is for the row -1.
    parent[limits.fixed[:, 1]] = limits.fixed[:, 0]
    heirs = np.bincount(limits.fixed[:, 0], minlength=count)
    honoured = (parent[first] == sources).astype(int) + (parent[second] == sources)
    allowed = (honoured == heirs[sources]) & ~(events.is_false & np.isin(sources, limits.curated))
    for child, edges in ((first, events.rows[:, :2]), (second, events.rows[:, ::2])):
        allowed &= ((parent[child] < 0) | (parent[child] == sources)) & ~(
            _among(edges, limits.forbidden) & (child >= 0)
        )

    families = pd.Series(limits.fixed[:, 1]).groupby(limits.fixed[:, 0]).agg(list)
    offered = set(sources[allowed & (honoured == 1 + events.is_division)].tolist())
    added = np.array(
        [(mother, *children, -1)[:3] for mother, children in families.items() if mother not in offered], dtype=np.int64
    ).reshape(-1, 3)
    costs = np.append(events.costs[allowed] - 200 * (honoured[allowed] > 0), np.full(len(added), 10.0 - 200))
    return replace(events, rows=np.concatenate([events.rows[allowed], added]), costs=costs)


def solve_curated(events: Events, limits: Constraints, settings: LinkSettings) -> Lineage:
    """The marked lineage, from events that were priced on `limits.detections`."""
    events = constrained(events, limits)
    lineage = as_lineage(choose(events, settings))
    is_fixed = np.isin(events.rows[:, 0], limits.fixed[:, 0])
    lineage = marked(lineage, *chances_of(replace(events, costs=events.costs + 185 * is_fixed)))
    above, below = detected_ends(lineage, lineage.ids < len(limits.detections))
    spans = lineage.ids[np.column_stack([above[lineage.edges[:, 0]], below[lineage.edges[:, 1]]])]
    nodes, edges = (
        {
            **data,
            "status": np.where(sure, "curated", data["status"]),
            "confidence": np.where(sure, 1.0, data["confidence"]),
        }
        for data, sure in (
            (lineage.node_data, np.isin(lineage.ids, limits.curated)),
            (lineage.edge_data, _among(spans, limits.fixed)),
        )
    )
    return replace(lineage, node_data=nodes, edge_data=edges)


# %% [markdown]
# Two cells seem to keep their places. A person who has watched the movie says that the first jumps over in frame 2. The second then has
# to have gone the other way.

# %%
from cellmri.cells.lineage import sketch

seen = sketch("0:10 1:11 2:10 3:11 4:10", "0:14 1:15 2:14 3:15 4:14", "0:60 1:61 2:60 3:61 4:60")
said = Curation(verified=sketch("1:11 2:14"), rejected=sketch())
limits = constraints_on(Detections.from_arrays(seen.frames, seen.positions), said, reach_um=1)
lineage = solve_curated(event_costs(limits.detections, LinkSettings()), limits, LinkSettings())
crossing = lineage.keep_edges(lineage.frames[lineage.edges[:, 1]] == 2)
assert lineage.positions[crossing.edges, 2].tolist() == [[11, 14], [15, 10], [61, 60]]
assert crossing.edge_data["status"].tolist() == ["curated", "detected", "detected"]
