# %% [markdown]
# # A report on anyone's errors
#
# `cells_explain` is the command `cellmri cells explain` as a function: tables of every miss, and one page with the plots, the gallery and, if
# asked, the events that competed for a cell and what some edits would gain. The prediction is any lineage file or folder, or a run, whose out-of-fold
# lineages are then explained with its own costs.

# %%
#| default_exp app.cells_explain

# %%
#| exporti
import shutil
from base64 import b64encode
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from cellmri.app.batch import write_page
from cellmri.base.errors import InputError, did_you_mean, first_few, warn
from cellmri.base.files import atomic, remove_output, writing
from cellmri.base.tables import write_table
from cellmri.cells.dataset import embryos_of
from cellmri.cells.errors.counterfactuals import joint_score_delta, score_deltas
from cellmri.cells.errors.explain_cell import CellExplanation, explain_cell, stage_history
from cellmri.cells.errors.taxonomy import (
    DIVISION_REASONS,
    EDGE_REASONS,
    TrackingErrors,
    classify_errors,
)
from cellmri.cells.errors.views import plot_errors, plot_gallery
from cellmri.cells.io.annotations import with_tag
from cellmri.cells.io.tables import blamed_on
from cellmri.cells.lineage import Lineage
from cellmri.cells.matching.nodes import REACH_UM
from cellmri.cells.metric import COUNTS, Rules, likely_causes, read_both
from cellmri.cells.movies import Movie, in_image, open_movies
from cellmri.cells.repair.edits import read_edits
from cellmri.cells.results.policy_runs import retrack
from cellmri.cells.results.reports import html_table, tagged
from cellmri.cells.runs import CellRun
from cellmri.evidence.provenance import read_origin

Lineages = Mapping[str, Lineage]
_OPTIONAL = {"cell.csv", "edit_prices.csv", "gallery.png", "by_embryo.png"}
_GALLERY = "Seen along z. Each tail leads back to the parent. The loss is what the score would gain if the incident were mended."


# %%
#| exporti
@dataclass(frozen=True, repr=False)
class Explanation:
    """The errors, and whichever of the rest was asked for."""

    errors: TrackingErrors
    cell: CellExplanation | None = None
    deltas: pd.DataFrame | None = None
    interaction: pd.DataFrame | None = None

    def to_frame(self) -> pd.DataFrame:
        return self.errors.table()

    def __repr__(self) -> str:
        together = None if self.interaction is None else self.interaction.round(6).to_string()
        return "\n\n".join(str(part) for part in (self.errors, self.cell, together) if part is not None)


# %% [markdown]
# ## Finding the parts
#
# Files are paired by video name. A run that cut its videos into time blocks or lineages was scored on those parts, so it is explained on them too.


# %%
#| exporti
def _movies(path: Any, truth: Lineages, reading: Mapping[str, Any]) -> dict[str, Movie]:
    """By the names of the true videos. One movie and one truth belong together, whatever they are called."""
    movies = open_movies(path, **reading)
    if len(movies) == len(truth) == 1:
        movies = dict(zip(truth, movies.values(), strict=True))
    if not movies.keys() & truth.keys():
        raise InputError(
            f"--movie holds {first_few(movies)}, but the truth is for {first_few(truth)}. Give them the same names."
        )
    for name in movies.keys() & truth.keys():
        far_corner = np.multiply(movies[name].shape[1:], movies[name].voxel_um)
        outside = (in_image(truth[name], movies[name]).positions > far_corner)[:, -movies[name].ndim :].any(axis=1)
        if outside.sum() > len(truth[name]) / 10:
            warn(
                f"Much of the truth for {name} lies outside its movie. Check that both are in the same units (--voxel)."
            )
    return movies


def _inputs(
    run: CellRun | None,
    source: str | Path | pd.DataFrame | Lineage,
    truth: str | Path | pd.DataFrame | Lineage,
    movie: Any,
    reading: Mapping[str, Any],
    tag: str | None,
) -> tuple[Lineages, Lineages, Mapping[str, Movie], Mapping[str, str]]:
    """Predictions, truth, movies and embryos. A run of time blocks or lineages brings its own, cut as it cut them."""
    if run is None or "movie" not in run.split:
        guessed, known = read_both(source, truth, reading["voxel"])
        known = {name: with_tag(lineage, tag) if tag else lineage for name, lineage in known.items()}
        movies = _movies(movie, known, reading) if movie is not None else {}
        return guessed, known, movies, embryos_of(Path(truth), list(known)) if isinstance(truth, str | Path) else {}
    parts = run.videos
    sources = {name: part.source() for name, part in parts.items() if movie is not None and part.is_movie}
    clips = {name: replace(clip, origin_um=(0, 0, 0)) for name, clip in sources.items() if isinstance(clip, Movie)}
    return (
        {name: run.lineage(name) for name in parts},
        run.truths,
        clips,
        {name: part.embryo for name, part in parts.items()},
    )


# %% [markdown]
# For one cell, a plain lineage shows only what was chosen. A run can track the video again, and so also show what each competing event cost, and which
# stage settled it.


# %%
#| exporti
def _explained(
    pred: Lineages, truth: Lineages, run: CellRun | None, video: str | None, cell: int, reach_um: float
) -> CellExplanation:
    if video is None and len(pred) > 1:
        raise InputError(f"Ids repeat between videos. Say which one holds the cell with --video: {first_few(pred)}.")
    if (name := video or next(iter(pred), "")) not in pred:
        raise InputError(f"There is no prediction for the video '{name}'. {did_you_mean(name, pred)}")
    with blamed_on(name):
        if run is None:
            return explain_cell(pred[name], cell, truth=truth.get(name), reach_um=reach_um)
        tracking = retrack(run, name)
        found = explain_cell(
            pred[name],
            cell,
            events=tracking.events,
            settings=run.recipe.link,
            truth=run.truths[name],
            reach_um=reach_um,
        )
    policies = [("policies", pred[name])] * ("parent" in run.run.identity)
    return stage_history(found, [*tracking.stages, *policies], tracking.candidates)


# %% [markdown]
# ## The page
#
# Errors are summed by embryo, where embryos have several videos, and then by video. Everything on the page is also a table or a picture beside it.


# %%
#| exporti
def _picture(drawn: Figure, path: Path) -> str:
    """Saved beside the page, and also inside it, so that the page can be sent alone."""
    drawn.savefig(path)
    return f'<img alt="{path.stem}" src="data:image/png;base64,{b64encode(path.read_bytes()).decode()}">'


def _error_sections(errors: TrackingErrors, folder: Path) -> Iterator[str]:
    counts = errors.score.counts
    for by in ("embryo", "video") if counts["embryo"].nunique() < len(counts) else ("video",):
        table = errors.table(by)
        yield tagged("h2", f"By {by}")
        yield _picture(plot_errors(errors, by), folder / f"by_{by}.png")
        scores = ["score", "node_ratio", "edge_jaccard", "adjusted_edge_jaccard", "division_jaccard"]
        yield html_table(table[[by, *scores]])
        yield html_table(table[[by, *COUNTS[:3], *EDGE_REASONS]])
        if table[COUNTS[3:]].any(axis=None):
            yield html_table(table[[by, *COUNTS[3:], *DIVISION_REASONS]])


def _asked_sections(found: Explanation) -> Iterator[str]:
    if found.cell is not None:
        yield tagged("h2", f"Cell {found.cell.cell}")
        yield from (tagged("p", reason) for reason in found.cell.reasons)
        yield html_table(found.cell.events)
    if found.deltas is not None and found.interaction is not None:
        yield tagged("h2", "The edits")
        yield tagged("p", "Their changes together and one by one, and then the twenty that are worth most alone.")
        for table, index in ((found.interaction, True), (found.deltas.nlargest(20, "delta_score"), False)):
            yield html_table(table.rename(columns=lambda name: name.replace("delta_", "Δ ")), index)


# %% [markdown]
# The report is made in a scratch folder, and then copied file by file. So a second report in the same place replaces the first, and touches nothing of yours.


# %%
#| exporti
def _write_tables(found: Explanation, folder: Path) -> None:
    errors = found.errors
    tables = {
        "missed_edges": errors.missed_edges,
        "missed_divisions": errors.missed_divisions,
        "incidents": errors.incidents,
        "videos": errors.table("video"),
        "embryos": errors.table("embryo"),
        "cell": found.cell and found.cell.events,
        "edit_prices": found.deltas,
    }
    for name, table in tables.items():
        if table is not None:
            write_table(table, folder / f"{name}.csv")


def _write_report(found: Explanation, summary: str, gallery: Figure | None, out: Path) -> None:
    """Only the files of an earlier report are replaced or removed. Whatever else is in the folder stays."""
    with TemporaryDirectory() as scratch:
        draft = Path(scratch)
        _write_tables(found, draft)
        page = [tagged("h1", "Tracking errors"), tagged("pre", summary), *_error_sections(found.errors, draft)]
        if gallery:
            page += [tagged("h2", "The worst errors"), tagged("p", _GALLERY), _picture(gallery, draft / "gallery.png")]
        write_page(draft / "report.html", "cellmri: tracking errors", "\n".join([*page, *_asked_sections(found)]))
        names = sorted(file.name for file in draft.iterdir())
        with writing(*(out / name for name in names)):
            for name in names:
                with atomic(out / name) as file:
                    shutil.copyfile(draft / name, file)
        for name in _OPTIONAL.difference(names):
            remove_output(out / name)


# %% [markdown]
# ## The command
#
# Without `out` nothing is written, and the result holds all the tables.


# %%
#| export
def cells_explain(
    pred: str | Path | pd.DataFrame | Lineage,
    truth: str | Path | pd.DataFrame | Lineage,
    out: str | Path | None = None,
    *,
    movie: Any = None,
    voxel: Sequence[float] | None = None,
    channel: int | None = None,
    position: int | str | None = None,
    axes: str | None = None,
    pixels: bool = False,
    tag: str | None = None,
    reach_um: float = REACH_UM,
    rules: Rules = "local",
    dense: bool = False,
    worst: int = 6,
    cell: int | None = None,
    video: str | None = None,
    edits: str | Path | pd.DataFrame | None = None,
    overwrite: bool = False,
) -> Explanation:
    """Explain a lineage or a run, with `report.html` and its tables in `out`. `cell` is a predicted id, and `edits` a table of edits to score."""
    run = CellRun(pred) if isinstance(pred, str | Path) and Path(pred, "run.json").exists() else None
    if run:
        run.require_folds()
        pred, tag, dense = run.run.path / "oof", tag or run.run.identity.get("tag"), dense and run.unit != "lineage"
    reading = {"voxel": voxel, "channel": channel, "position": position, "axes": axes, "pixels": pixels}
    scoring: dict[str, Any] = {"reach_um": reach_um, "rules": rules, "dense": dense}
    with writing(out and Path(out, "report.html"), inputs=[pred, truth, movie, edits], overwrite=overwrite):
        guessed, known, movies, embryos = _inputs(run, pred, truth, movie, reading, tag)
        errors = classify_errors(guessed, known, embryos=embryos, **scoring)
        grade = read_origin(pred, "video").grade if isinstance(pred, str | Path) else None
        errors = replace(
            errors, score=replace(errors.score, notes=likely_causes(guessed, known, errors.score), grade=grade)
        )
        found = Explanation(errors, None if cell is None else _explained(guessed, known, run, video, cell, reach_um))
        if edits is not None:
            table = edits if isinstance(edits, pd.DataFrame) else read_edits(edits)
            with blamed_on("The edits" if table is edits else edits):
                deltas, together = (
                    scored(guessed, known, table, **scoring) for scored in (score_deltas, joint_score_delta)
                )
            found = replace(found, deltas=deltas, interaction=together)
        if out:
            gallery = (
                plot_gallery(errors, guessed, known, movies, count=worst) if worst and len(errors.incidents) else None
            )
            _write_report(found, str(errors), gallery, Path(out))
    return found


# %% [markdown]
# The [baseline tracker](../cells/25_examples.ipynb) on the real worm, and its missed divisions.

# %%
from cellmri.cells.examples import example

worm = example()
missed = cells_explain(worm.baseline, worm.truth, reach_um=worm.reach_um).errors.missed_divisions
assert len(missed) and set(missed["reason"]) <= set(DIVISION_REASONS)
missed.head().round(1)
