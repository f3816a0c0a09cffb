# %% [markdown]
# # Solving again, with your corrections
#
# One corrected link usually implies others: the cell that it displaced needs a parent too. So corrections are not pasted over the result.
# They become constraints, and the programme is solved again around them. A verified cell that no detector saw is added, and nothing that
# a person has verified is ever dropped.
#
# | File | Meaning |
# |---|---|
# | Any lineage | Every cell and link in it is verified. |
# | A review, or what the viewer saves | Each row's [verdict](../01_io/10_verdicts.ipynb). Empty rows say nothing. |
# | A plain lineage table with a `verdict` column | `yes` verifies the row's link, and `no` forbids it. |

# %%
#| default_exp cells.proofreading.constraints

# %%
#| exporti
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from cellmri.base.errors import InputError, first_few
from cellmri.base.tables import read_table
from cellmri.cells.detections import Detections
from cellmri.cells.formats import LineageLike, read_lineage
from cellmri.cells.io.tables import cell_table
from cellmri.cells.io.verdicts import VERDICT_COLUMNS, from_verdicts, verdicts
from cellmri.cells.lineage import Flags, Ints, Lineage, checked_voxel, detected_nodes
from cellmri.cells.linking.confidence import chances_of, detected_ends, marked
from cellmri.cells.linking.events import Events
from cellmri.cells.linking.learned_costs import match_detections
from cellmri.cells.linking.linker import LinkSettings, as_lineage, choose


# %%
#| exporti
@dataclass(frozen=True)
class Curation:
    """Cells and links that must be in the lineage, and links that must not.

    A verified cell may be flagged as one where a track `starts` or `ends`, and a rejected one as `false`.
    """

    verified: Lineage
    rejected: Lineage


# %%
#| exporti
def _some_links(lineage: Lineage, rows: Flags) -> Lineage:
    chosen = lineage.keep_edges(rows[lineage.edges[:, 1]])
    return chosen.keep_nodes(rows | (chosen.child_counts > 0))


def _across_gaps(lineage: Lineage) -> Lineage:
    """Each link drawn between the detected cells at its two ends, since no detection stands for an interpolated node."""
    above, below = detected_ends(lineage, detected_nodes(lineage))
    ends = np.column_stack([above[lineage.edges[:, 0]], below[lineage.edges[:, 1]]])
    return replace(lineage, edges=np.where(ends >= 0, ends, lineage.edges))


# %%
#| exporti
def read_curation(
    source: LineageLike | Curation, voxel: Sequence[float] | None = None, *, tag: str | None = None
) -> Curation:
    """Verdicts from a table, or a whole lineage as verified; with `tag`, only its spots that carry that tag."""
    if isinstance(source, Curation):
        return source
    is_table = isinstance(source, pd.DataFrame) or str(source).lower().endswith((".csv", ".csv.gz", ".tsv", ".xlsx"))
    if tag or not is_table or "verdict" not in read_table(source, [], ["verdict"]):
        return Curation(read_lineage(source, voxel, tag=tag), Lineage.from_ids([], [], [], []))
    table = cell_table(source, VERDICT_COLUMNS)
    if "parent_t" in table:
        return Curation(*from_verdicts(table, None if voxel is None else checked_voxel(voxel)))
    yes, no = verdicts(table)
    lineage = read_lineage(source, voxel)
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
    """Detections with the verified cells among them, the links that are `fixed` and `forbidden`, and the rows of cells that were judged."""

    detections: Detections
    curated: Ints
    fixed: Ints
    forbidden: Ints
    starts: Ints
    ends: Ints
    false: Ints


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


def _flagged(cells: Lineage, name: str) -> Flags:
    return np.asarray(cells.node_data.get(name, np.zeros(len(cells))) == 1)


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
    unmeasured = {name: np.append(values, np.full(new.sum(), np.nan)) for name, values in detections.features.items()}
    frames = np.append(detections.frames, verified.frames[new])
    detections = replace(detections, frames=frames, positions=positions, scores=scores, features=unmeasured)
    refused = rows_of(curation.rejected, detections)
    fixed, forbidden = rows[verified.edges], refused[curation.rejected.edges]
    if len(both := fixed[_among(fixed, forbidden)]):
        raise InputError(
            f"A link into frame {first_few(detections.frames[both[:, 1]])} is both verified and rejected. Withdraw one verdict."
        )
    starts, ends = (rows[_flagged(verified, name)] for name in ("starts", "ends"))
    false = np.setdiff1d(refused[_flagged(curation.rejected, "false")], [-1, *rows])
    return Constraints(
        detections, rows, fixed, forbidden, np.setdiff1d(starts, fixed[:, 1]), np.setdiff1d(ends, fixed[:, 0]), false
    )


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
    count, (sources, first, second) = len(events.cells), events.rows.T
    parent = np.full(count + 1, -1)  # The extra entry is for the row -1.
    parent[limits.fixed[:, 1]] = limits.fixed[:, 0]
    heirs = np.bincount(limits.fixed[:, 0], minlength=count)
    honoured = (parent[first] == sources).astype(int) + (parent[second] == sources)
    allowed = (honoured == heirs[sources]) & ~(events.is_false & np.isin(sources, limits.curated))
    closed = np.isin(sources, limits.ends) | np.isin(events.rows[:, 1:], limits.starts).any(axis=1)
    allowed &= events.is_false | ~(closed | np.isin(events.rows, limits.false).any(axis=1))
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
    lineage = lineage.keep_nodes(~np.isin(lineage.ids, limits.false))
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
from cellmri.cells.linking.linker import event_costs

seen = sketch("0:10 1:11 2:10 3:11 4:10", "0:14 1:15 2:14 3:15 4:14", "0:60 1:61 2:60 3:61 4:60")
said = Curation(verified=sketch("1:11 2:14"), rejected=sketch())
limits = constraints_on(Detections.from_arrays(seen.frames, seen.positions), said, reach_um=1)
lineage = solve_curated(event_costs(limits.detections, LinkSettings()), limits, LinkSettings())
crossing = lineage.keep_edges(lineage.frames[lineage.edges[:, 1]] == 2)
assert lineage.positions[crossing.edges, 2].tolist() == [[11, 14], [15, 10], [61, 60]]
assert crossing.edge_data["status"].tolist() == ["curated", "detected", "detected"]
