# %% [markdown]
# # A report on anyone's errors
#
# `cells_explain` is the command `cellmri cells explain` as a function: tables of every miss, and one page with the plots, the gallery and, if
# asked, the contest for a cell and the prices of some edits. The prediction is any lineage file or folder, or a run, whose out-of-fold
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

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from cellmri.app.batch import write_page
from cellmri.base.errors import InputError, did_you_mean, first_few, warn
from cellmri.base.files import atomic, read_record, write_record
from cellmri.base.tables import write_table
from cellmri.cells.dataset import embryos_of
from cellmri.cells.errors.counterfactuals import price_edit_set, price_edits
from cellmri.cells.errors.explain_cell import Contest, explain_cell, stage_history
from cellmri.cells.errors.taxonomy import DIVISION_REASONS, EDGE_REASONS, Anatomy, dissect, plot_anatomy, plot_gallery
from cellmri.cells.io.annotations import with_tag
from cellmri.cells.io.tables import blamed_on
from cellmri.cells.lineage import Lineage
from cellmri.cells.matching.nodes import REACH_UM
from cellmri.cells.metric import COUNTS, Rules, read_both
from cellmri.cells.movies import Movie, in_image, open_movies
from cellmri.cells.policy_runs import html_table, retrack, tagged
from cellmri.cells.repair.edits import read_edits
from cellmri.cells.runs import CellRun
from cellmri.evidence.provenance import read_origin

Lineages = Mapping[str, Lineage]
_GALLERY = "Seen along z. Each tail leads back to the parent. The loss is what the score would gain if the incident were mended."


# %%
#| export
@dataclass(frozen=True, repr=False)
class Explanation:
    """The anatomy, and whichever of the rest was asked for."""

    anatomy: Anatomy
    contest: Contest | None = None
    prices: pd.DataFrame | None = None
    interaction: pd.DataFrame | None = None

    def __repr__(self) -> str:
        together = None if self.interaction is None else self.interaction.round(6).to_string()
        return "\n\n".join(str(part) for part in (self.anatomy, self.contest, together) if part is not None)


# %% [markdown]
# ## Finding the parts
#
# Files are paired by video name. A run that cut its videos into time blocks or lineages was scored on those parts, so it is explained on them too.


# %%
#| exporti
def _movies(path: str | Path, truth: Lineages, voxel: Sequence[float] | None, channel: int | None) -> dict[str, Movie]:
    """By the names of the true videos. One movie and one truth belong together, whatever they are called."""
    movies = open_movies(path, voxel, channel)
    if len(movies) == len(truth) == 1:
        movies = dict(zip(truth, movies.values(), strict=True))
    if not movies.keys() & truth.keys():
        raise InputError(
            f"{path} holds {first_few(movies)}, but the truth is for {first_few(truth)}. Give them the same names."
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
    source: Path,
    truth: Path,
    movie: str | Path | None,
    voxel: Sequence[float] | None,
    channel: int | None,
    tag: str | None,
) -> tuple[Lineages, Lineages, Mapping[str, Movie], Mapping[str, str]]:
    """Predictions, truth, movies and embryos. A run of time blocks or lineages brings its own, cut as it cut them."""
    if run is None or "movie" not in run.split:
        guessed, known = read_both(source, truth, voxel)
        known = {name: with_tag(lineage, tag) if tag else lineage for name, lineage in known.items()}
        movies = _movies(movie, known, voxel, channel) if movie else {}
        return guessed, known, movies, embryos_of(truth, list(known))
    parts = run._videos
    sources = {name: part.source() for name, part in parts.items() if movie and part.is_movie}
    clips = {name: replace(clip, origin_um=(0, 0, 0)) for name, clip in sources.items() if isinstance(clip, Movie)}
    return (
        {name: run.lineage(name) for name in parts},
        run._truths,
        clips,
        {name: part.embryo for name, part in parts.items()},
    )


# %% [markdown]
# For one cell, a plain lineage shows only what was chosen. A run can track the video again, and so also show what each rival cost, and which stage settled it.


# %%
#| exporti
def _contest(
    pred: Lineages, truth: Lineages, run: CellRun | None, video: str | None, cell: int, reach_um: float
) -> Contest:
    if video is None and len(pred) > 1:
        raise InputError(f"Ids repeat between videos. Say which one holds the cell with --video: {first_few(pred)}.")
    if (name := video or next(iter(pred), "")) not in pred:
        raise InputError(f"There is no prediction for the video '{name}'. {did_you_mean(name, pred)}")
    with blamed_on(name):
        if run is None:
            return explain_cell(pred[name], cell, truth=truth.get(name), reach_um=reach_um)
        tracking = retrack(run, name)
        contest = explain_cell(
            pred[name],
            cell,
            events=tracking.events,
            settings=run.recipe.link,
            truth=run._truths[name],
            reach_um=reach_um,
        )
    policies = [("policies", pred[name])] * ("parent" in run.run.identity)
    return stage_history(contest, [*tracking.stages, *policies], tracking.candidates)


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


def _anatomy_sections(anatomy: Anatomy, folder: Path) -> Iterator[str]:
    counts = anatomy.score.counts
    for by in ("embryo", "video") if counts["embryo"].nunique() < len(counts) else ("video",):
        table = anatomy.table(by)
        yield tagged("h2", f"By {by}")
        yield _picture(plot_anatomy(anatomy, by), folder / f"by_{by}.png")
        scores = ["score", "node_ratio", "edge_jaccard", "adjusted_edge_jaccard", "division_jaccard"]
        yield html_table(table[[by, *scores]])
        yield html_table(table[[by, *COUNTS[:3], *EDGE_REASONS]])
        if table[COUNTS[3:]].any(axis=None):
            yield html_table(table[[by, *COUNTS[3:], *DIVISION_REASONS]])


def _asked_sections(found: Explanation) -> Iterator[str]:
    if found.contest is not None:
        yield tagged("h2", f"Cell {found.contest.cell}")
        yield from (tagged("p", reason) for reason in found.contest.reasons)
        yield html_table(found.contest.events)
    if found.prices is not None and found.interaction is not None:
        yield tagged("h2", "The edits")
        yield tagged("p", "Their changes together and one by one, and then the twenty that are worth most alone.")
        for table, index in ((found.interaction, True), (found.prices.nlargest(20, "delta_score"), False)):
            yield html_table(table.rename(columns=lambda name: name.replace("delta_", "Δ ")), index)


# %% [markdown]
# The report is made in a scratch folder, and `explanation.json` lists its files.
# That is how a second report in the same place can replace the first, and touch nothing of yours.


# %%
#| exporti
def _write_tables(found: Explanation, folder: Path) -> None:
    anatomy = found.anatomy
    tables = {
        "missed_edges": anatomy.missed_edges,
        "missed_divisions": anatomy.missed_divisions,
        "incidents": anatomy.incidents,
        "videos": anatomy.table("video"),
        "embryos": anatomy.table("embryo"),
        "cell": found.contest and found.contest.events,
        "edit_prices": found.prices,
    }
    for name, table in tables.items():
        if table is not None:
            write_table(table, folder / f"{name}.csv")


def _write_report(found: Explanation, summary: str, gallery: Figure | None, out: Path) -> None:
    """Only the files of an earlier report are replaced or removed. Whatever else is in the folder stays."""
    with TemporaryDirectory() as scratch:
        draft = Path(scratch)
        _write_tables(found, draft)
        page = [tagged("h1", "Tracking errors"), tagged("pre", summary), *_anatomy_sections(found.anatomy, draft)]
        if gallery:
            page += [tagged("h2", "The worst errors"), tagged("p", _GALLERY), _picture(gallery, draft / "gallery.png")]
        write_page(draft / "report.html", "cellmri: tracking errors", "\n".join([*page, *_asked_sections(found)]))
        record, names = out / "explanation.json", sorted(file.name for file in draft.iterdir())
        earlier = read_record(record, "explanation")["files"] if record.exists() else []
        if foreign := [name for name in names if name not in earlier and (out / name).exists()]:
            raise InputError(
                f"{out} holds {first_few(foreign)}, which is not from an earlier report. Choose another --out."
            )
        stale = [file for file in out.glob("*") if file.name in set(earlier) - set(names)]
        for file in stale:
            file.unlink()
        write_record(record, "explanation", {"files": names})
        for name in names:
            with atomic(out / name) as file:
                shutil.copyfile(draft / name, file)


# %%
#| export
def cells_explain(
    pred: str | Path,
    truth: str | Path,
    out: str | Path,
    *,
    movie: str | Path | None = None,
    voxel: Sequence[float] | None = None,
    channel: int | None = None,
    tag: str | None = None,
    reach_um: float = REACH_UM,
    rules: Rules = "local",
    dense: bool = False,
    worst: int = 6,
    cell: int | None = None,
    video: str | None = None,
    edits: str | Path | None = None,
) -> Explanation:
    """Write `report.html` and its tables into `out`. `cell` is a predicted id, and `edits` a table of edits to price."""
    run = CellRun(pred) if Path(pred, "run.json").exists() else None
    source, out = Path(pred, "oof") if run else Path(pred), Path(out)
    tag = tag or (run.run.identity.get("tag") if run else None)
    guessed, known, movies, embryos = _inputs(run, source, Path(truth), movie, voxel, channel, tag)
    anatomy = dissect(guessed, known, embryos=embryos, reach_um=reach_um, rules=rules, dense=dense)
    found = Explanation(anatomy, None if cell is None else _contest(guessed, known, run, video, cell, reach_um))
    if edits:
        table = read_edits(edits)
        with blamed_on(edits):
            prices, together = (
                price(guessed, known, table, reach_um=reach_um, rules=rules, dense=dense)
                for price in (price_edits, price_edit_set)
            )
        found = Explanation(anatomy, found.contest, prices, together)
    summary = f"{anatomy}\nGrade: {read_origin(source, 'video').grade}"
    gallery = plot_gallery(anatomy, guessed, known, movies, count=worst) if worst and len(anatomy.incidents) else None
    _write_report(found, summary, gallery, out)
    return found


# %% [markdown]
# A tracker that followed only one daughter, explained from two plain tables.

# %%
from cellmri.cells.formats import write_lineages
from cellmri.cells.lineage import sketch

with TemporaryDirectory() as folder:
    write_lineages(sketch("0:20 1:20 2:10 3:10", "2:30 3:30"), Path(folder, "mine.csv"))
    write_lineages(sketch("0:20 1:20 2:10 3:10", "1:20 2:30 3:30"), Path(folder, "dish.csv"))
    cells_explain(Path(folder, "mine.csv"), Path(folder, "dish.csv"), Path(folder, "why"), worst=0)
    missed = pd.read_csv(Path(folder, "why", "missed_divisions.csv"))
assert missed["reason"].tolist() == ["connected_without_fork"]
missed
