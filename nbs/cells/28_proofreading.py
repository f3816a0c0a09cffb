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
from html import escape
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cellmri.base.errors import InputError, first_few
from cellmri.base.files import write_text, writing
from cellmri.base.tables import read_table, write_table
from cellmri.cells.detections import Detections
from cellmri.cells.formats import LineageLike, read_lineage
from cellmri.cells.gallery import Gallery, gallery_html
from cellmri.cells.io.tables import cell_table
from cellmri.cells.io.verdicts import VERDICT_COLUMNS, from_verdicts, verdicts
from cellmri.cells.lineage import Flags, Ints, Lineage, checked_voxel, detected_nodes
from cellmri.cells.linking.confidence import chances_of, detected_ends, marked
from cellmri.cells.linking.events import Events
from cellmri.cells.linking.learned_costs import match_detections
from cellmri.cells.linking.linker import LinkSettings, as_lineage, choose, event_costs
from cellmri.cells.masks import open_images
from cellmri.cells.movies import Movie, in_image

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


def _loose_ends(lineage: Lineage, detected: Flags, chances: pd.Series, links: pd.DataFrame) -> list[pd.DataFrame]:
    """A track's end is in doubt only as far as the cell that could continue it is in doubt of its own parent."""
    free = np.ones(len(lineage))
    free[links["cell"]] = 1 - links["confidence"]
    chances = chances.clip(upper=free[chances.index.get_level_values(1)])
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


def detections_of(lineage: Lineage, masks: Movie | None = None) -> Detections:
    """Its detected nodes, with what was measured on them."""
    nodes = lineage.keep_nodes(detected_nodes(lineage))
    features = {
        name: values for name, values in nodes.node_data.items() if name in ("size", "intensity", "elongation", "label")
    }
    outlined = masks is not None and {"size", "elongation", "label"} <= set(features)
    found = replace(Detections.from_arrays(nodes.frames, nodes.positions), voxel_um=lineage.voxel_um, unit=lineage.unit)
    return replace(found, features=features | {"mask_frame": nodes.frames}, outlines=masks if outlined else None)


def doubtful_events(lineage: Lineage, masks: Movie | None = None) -> pd.DataFrame:
    """Every event, the most doubtful first."""
    rows = np.flatnonzero(detected := detected_nodes(lineage))
    events = pd.DataFrame({"event": "", "confidence": 0.0, "cell": rows[:0], "from": rows[:0]})
    if len(rows):
        chances = chances_of(
            event_costs(detections_of(in_image(lineage, masks) if masks else lineage, masks), LinkSettings())
        )[0]
        chances.index = pd.MultiIndex.from_arrays([rows[chances.index.get_level_values(end)] for end in (0, 1)])
        links = _links(lineage, detected, chances)
        events = pd.concat([links, *_loose_ends(lineage, detected, chances, links)])
    events = events.sort_values("confidence", kind="stable", ignore_index=True)
    cells, parents = (
        _described(lineage, events[end].to_numpy(), *names)
        for end, names in (("cell", ("id", "")), ("from", ("parent", "parent_")))
    )
    table = pd.concat([events[["event", "confidence"]].assign(verdict=""), cells, parents], axis=1)
    return table.assign(tracked_parent=table["parent"], unit=lineage.unit)


# %% [markdown]
# If confidences are chances, their shortfalls add up to the number of cells whose parent is wrong. A track that ends too soon is among those already, as
# the cell that should have continued it. The [benchmark](../benchmarks/linking_masks.ipynb) sets this estimate beside the count.


# %%
#| exporti
def expected_errors(events: pd.DataFrame) -> float:
    return float((1 - events["confidence"][events["event"] != "ends"]).sum())


# %%
#| export
@dataclass(frozen=True, repr=False)
class Review:
    """A lineage's `events`, the most doubtful first, each with an empty `verdict` for you to fill in."""

    events: pd.DataFrame
    gallery: Gallery
    top: int = 15

    @property
    def expected_errors(self) -> float:
        return expected_errors(self.events)

    def to_frame(self) -> pd.DataFrame:
        return self.events.copy()

    def _summary(self) -> str:
        doubtful = (self.events["confidence"] < 0.9).sum()
        return f"{len(self.events):,} events, of which {doubtful:,} have a confidence under 0.9. About {self.expected_errors:,.0f} may be wrong."

    def __repr__(self) -> str:
        shown = self.events[["event", "confidence", "id", "t", "z", "y", "x", "parent"]].head(self.top)
        table = shown.to_string(index=False, float_format="%.2f").replace("<NA>", "    ")
        return f"{table}\n{self._summary()}" if len(shown) else self._summary()

    def _repr_html_(self, count: int | None = None) -> str:
        return f"<p>{escape(self._summary())}</p>{gallery_html(self.gallery, self.events.head(self.top if count is None else count))}"

    def write(self, path: str | Path, *, overwrite: bool = False) -> None:
        """The table; and beside it, as .html, pictures of the first hundred events (or the `top`, if that is more)."""
        table, page = _review_files(path)
        with writing(table, page, overwrite=overwrite):
            if table:
                write_table(self.events.round({"confidence": 6}), table)
            head = '<!doctype html><html lang="en"><meta charset="utf-8"><title>Doubtful events</title><body style="font-family:sans-serif">'
            write_text(page, f"{head}<h1>Doubtful events</h1>{self._repr_html_(max(self.top, 100))}</body></html>")


def review(
    lineage: LineageLike,
    movie: Any = None,
    *,
    masks: Any = None,
    out: str | Path | None = None,
    top: int = 15,
    voxel: Sequence[float] | None = None,
    overwrite: bool = False,
    **options: Any,
) -> Review:
    """Rank any tracker's links, divisions and loose ends. With a `movie` or `masks` (and the options of `open_movie`), they come with pictures."""
    with writing(*(_review_files(out) if out else ()), inputs=[lineage, movie, masks], overwrite=overwrite):
        found = read_lineage(lineage, voxel)
        image, outlines = open_images(found, movie, masks, voxel, **options)
        grid = image or outlines
        result = Review(
            doubtful_events(found, outlines), Gallery(in_image(found, grid) if grid else found, image, outlines), top
        )
        if out:
            result.write(out)
    return result


# %%
#| exporti
def _review_files(out: str | Path) -> tuple[Path | None, Path]:
    page = Path(out).with_suffix(".html")
    return None if page == Path(out) else Path(out), page


# %% [markdown]
# Some other tracker has swapped two cells in frame 3. Those two links come first.

# %%
from cellmri.cells.lineage import sketch

swapped = sketch("0:10 1:11 2:10 3:31 4:30", "0:30 1:31 2:30 3:11 4:10", "0:50 1:51 2:50 3:51 4:50")
doubts = review(swapped).to_frame()
assert doubts["t"][:2].tolist() == [3, 3] and doubts["confidence"][1] < 0.1 < 0.8 < doubts["confidence"][2]
doubts.head(4).round(3)

# %% [markdown]
# In the **real** worm embryo (Cao et al. 2019), these are the worst links of a tracker that joins each cell to its nearest predecessor.

# %%
from cellmri.cells.examples import example

worm = example(range(60, 70))
review(worm.baseline, worm.movie, top=3)

# %% [markdown]
# ## Solving again, with your corrections
#
# One corrected link usually implies others: the cell that it displaced needs a parent too. So corrections are not pasted over the result.
# They become constraints, and the programme is solved again around them. A verified cell that no detector saw is added, and nothing that
# a person has verified is ever dropped.
#
# | File | Meaning |
# |---|---|
# | Any lineage | Every cell and link in it is verified. |
# | A review, or what the viewer saves | Each row's [verdict](01_io/10_verdicts.ipynb). Empty rows say nothing. |
# | A plain lineage table with a `verdict` column | `yes` verifies the row's link, and `no` forbids it. |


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

seen = sketch("0:10 1:11 2:10 3:11 4:10", "0:14 1:15 2:14 3:15 4:14", "0:60 1:61 2:60 3:61 4:60")
said = Curation(verified=sketch("1:11 2:14"), rejected=sketch())
limits = constraints_on(Detections.from_arrays(seen.frames, seen.positions), said, reach_um=1)
lineage = solve_curated(event_costs(limits.detections, LinkSettings()), limits, LinkSettings())
crossing = lineage.keep_edges(lineage.frames[lineage.edges[:, 1]] == 2)
assert lineage.positions[crossing.edges, 2].tolist() == [[11, 14], [15, 10], [61, 60]]
assert crossing.edge_data["status"].tolist() == ["curated", "detected", "detected"]
