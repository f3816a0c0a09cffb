# %% [markdown]
# # A folder of annotated videos
#
# Each video in a data folder is a pair of files with one name: something to track, and the truth.
#
# | | Any one of |
# |---|---|
# | To track | A movie (`NAME.zarr`, `NAME.tif`, a folder `NAME` of frames, and so on), `NAME.detections.csv`, label images `NAME.detections.tif` |
# | Truth | `NAME.geff`, `NAME.truth.csv`, `NAME.mastodon`, TrackMate's `NAME.truth.xml`, the Cell Tracking Challenge's `NAME_GT` |
#
# Crops of one embryo overlap, so the embryo matters as much as the video. It is the name up to the first underscore, unless a
# `groups.csv` with the columns `video` and `embryo` says otherwise.

# %%
#| default_exp cells.dataset

# %%
#| exporti
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
from natsort import natsorted
from pydantic import Field

from cellmri.base.digests import digest
from cellmri.base.errors import InputError, first_few, warn
from cellmri.base.files import fingerprint, sha256
from cellmri.base.tables import read_table, refuse_rows
from cellmri.cells.detections import Detections, detect_labels, read_detections
from cellmri.cells.formats import lineage_files, read_lineage, video_name
from cellmri.cells.io.annotations import with_tag
from cellmri.cells.io.tables import blamed_on
from cellmri.cells.lineage import Ints, Lineage, Voxel, checked_voxel
from cellmri.cells.movies import Movie, in_image, is_movie, is_zarr, open_movie

# %% [markdown]
# ## One video
#
# A `Video` holds paths and no pixels, so it is cheap to hand to a worker.
# Truth is brought into the movie's own coordinates as it is read, and nothing later needs to think about origins.


# %%
#| exporti
def _is_detections(path: Path) -> bool:
    return ".detections." in path.name.lower() and path.is_file()


@dataclass(frozen=True)
class Video:
    """Where one video's input and truth are, and how to read them. A `part` has a unit, and its whole video's name."""

    name: str
    embryo: str
    source_path: Path
    truth_path: Path
    voxel_um: Voxel | None = None
    channel: int | None = None
    part: tuple[str, str] | None = None
    tag: str | None = None
    position: int | str | None = None
    axes: str | None = None
    pixels: bool = False

    @property
    def is_movie(self) -> bool:
        return not _is_detections(self.source_path)

    @property
    def source_name(self) -> str:
        """Shared by the cases that have the same thing to track."""
        return self.name

    def source(self) -> Movie | Detections:
        if self.is_movie:
            return self.frames_of()
        if is_movie(self.source_path):
            return detect_labels(self.movie())
        return read_detections(self.source_path, self.voxel_um)

    def movie(self) -> Movie:
        """The whole of it, even for a part."""
        channel = self.channel if self.is_movie else None
        return open_movie(
            self.source_path, self.voxel_um, channel, position=self.position, axes=self.axes, pixels=self.pixels
        )

    def frames_of(self) -> Movie:
        """The frames that belong to this case."""
        return self.movie()

    def truth(self) -> Lineage:
        """With a movie, measured from its first voxel. A Mastodon project in pixels takes the movie's voxel."""
        borrows = self.is_movie and self.truth_path.suffix.lower() == ".mastodon"
        truth = read_lineage(self.truth_path, self.movie().voxel_um if borrows else self.voxel_um)
        with blamed_on(self.truth_path):
            truth = with_tag(truth, self.tag) if self.tag else truth
        return in_image(truth, self.movie()) if is_zarr(self.source_path) else truth

    def source_hash(self) -> str:
        """Of every byte behind the movie or the detections."""
        files = self.movie().files if is_movie(self.source_path) else (self.source_path,)
        return digest(files[0]) if len(files) == 1 else digest(files)

    def sample_hash(self) -> str:
        """Of a movie as it is read: its shape, its voxel and the middle of three frames."""
        if not self.is_movie:
            self.source()
            return sha256(self.source_path)
        movie = self.frames_of()
        z, y, x = (slice(max(size // 2 - 128, 0), size // 2 + 128) for size in movie.shape[1:])
        frames = (movie.frame(t, (z, y, x)).tobytes() for t in sorted({0, len(movie) // 2, len(movie) - 1}))
        return fingerprint([movie.shape, movie.voxel_um, *(hashlib.sha256(frame).hexdigest() for frame in frames)])


# %% [markdown]
# ## Pairing the files
#
# Hidden files and Office's lock files are passed over. Two inputs of one kind and name are refused, since choosing either would be a guess.
# A `groups.csv` must cover every video:
# one that fell back on its name could land in another fold than its embryo.


# %%
#| exporti
def _sources(folder: Path) -> dict[str, Path]:
    """Detections outrank a movie of the same name: whoever put them there wants them used."""
    paths = [path for path in natsorted(folder.iterdir()) if not path.name.startswith((".", "~$"))]
    movies = list(filter(is_movie, paths))
    sources: dict[str, Path] = {}
    for kind in ([path for path in movies if not _is_detections(path)], list(filter(_is_detections, paths))):
        named = {video_name(path): path for path in kind}
        if twice := [path.name for path in kind if named[video_name(path)] != path]:
            raise InputError(f"{folder} holds {first_few(twice)} and another input of the same name. Keep one.")
        sources |= named
    return sources


def embryos_of(folder: Path, names: Sequence[str]) -> dict[str, str]:
    embryos = {name: name.partition("_")[0] for name in names}
    if (path := folder / "groups.csv").exists():
        table = read_table(path, ["video"], ["embryo", "group"])
        if (column := next((name for name in ("embryo", "group") if name in table), None)) is None:
            raise InputError(f"{path} has no column embryo. Its columns are: {first_few(table.columns)}.")
        table = table.drop_duplicates(["video", column])
        refuse_rows(table, column, table[column] == "", "the name of an embryo")
        refuse_rows(table, "video", table["video"].duplicated(keep=False), "given one embryo only")
        if absent := [name for name in names if name not in set(table["video"])]:
            raise InputError(f"{path} gives no embryo for {first_few(absent)}. Add a row for each video.")
        embryos |= dict(zip(table["video"], table[column], strict=True))
    return embryos


# %% [markdown]
# A movie without truth is left out, with a warning. Truth without a movie is an error, because it most likely means a misspelt name, and annotations are dear.


# %%
#| exporti
def find_videos(
    folder: str | Path,
    voxel: Sequence[float] | None = None,
    channel: int | None = None,
    tag: str | None = None,
    **reading: Any,
) -> list[Video]:
    """The annotated videos of a folder, or of its `train` folder. `reading` holds more options of `open_movie`."""
    folder = Path(folder)
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Give the folder that holds the videos and their truth.")
    folder = folder / "train" if (folder / "train").is_dir() and not lineage_files(folder) else folder
    sources, truths = _sources(folder), lineage_files(folder)
    if not (names := [name for name in sources if name in truths]):
        raise InputError(
            f"{folder} holds no annotated video. Each needs a movie (NAME.zarr, NAME.tif, a folder of frames) or NAME.detections.csv, "
            "and truth of the same name (NAME.geff, NAME.truth.csv or NAME.mastodon)."
        )
    if orphans := [path.name for name, path in truths.items() if name not in sources]:
        raise InputError(
            f"{folder} has no movie or detections for {first_few(orphans)}. Add them, or move that truth away."
        )
    if bare := [name for name in sources if name not in truths]:
        warn(f"{first_few(bare)} in {folder} has no truth, and is left out.")
    embryos, size = embryos_of(folder, names), None if voxel is None else checked_voxel(voxel)
    return [
        Video(name, embryos[name], sources[name], truths[name], size, channel, tag=tag, **reading) for name in names
    ]


def cases_of(videos: Sequence[Video]) -> pd.DataFrame:
    """The table that folds and provenance work with: a column for each unit, coarsest first."""
    parts = [{"movie": video.part[1], video.part[0]: video.name} if video.part else {} for video in videos]
    rows = [{"embryo": video.embryo, **part, "video": video.name} for video, part in zip(videos, parts, strict=True)]
    return pd.DataFrame(rows)


# %%
from tempfile import TemporaryDirectory

scratch = TemporaryDirectory()
for name in ("fish_1", "fish_2", "fry_1"):
    Path(scratch.name, f"{name}.detections.csv").write_text("t,y,x\n0,1,1\n")
    Path(scratch.name, f"{name}.truth.csv").write_text("id,t,y,x,parent\n1,0,1,1,\n")
cases = cases_of(find_videos(scratch.name))
assert cases["embryo"].tolist() == ["fish", "fish", "fry"]
cases

# %% [markdown]
# ## Folds within one movie
#
# Many people have one embryo and one long movie. They can still hold something out, in two ways, and both are weaker than another embryo would be.
#
# | Unit | A video is cut into | The model has never seen | But it has seen |
# |---|---|---|---|
# | `block` | stretches of time, with unused frames between them | those frames | the same cells, earlier or later |
# | `lineage` | bundles of whole family trees | those cells' annotations | the same frames, and those cells unlabelled |
#
# A part then stands in for a video everywhere: it is predicted once, scored, and resampled by the bootstrap. Its name says what it is, as in
# `fly@16-30` or `fly@trees2`, and every result names the unit.

# %%
#| exporti


UNITS = ("embryo", "video", "block", "lineage")
_SHORTEST_BLOCK = 6  # A division is scored over four frames.


# %%
#| exporti
@dataclass(frozen=True, kw_only=True)
class PartSettings:
    """How many parts each video is cut into, when grouping by block or lineage; and the frames left out between blocks."""

    count: Annotated[int, Field(ge=2)] = 6
    buffer: Annotated[int, Field(ge=0)] = 3


# %% [markdown]
# ## Time blocks
#
# Neighbouring frames are nearly the same picture, hence the buffer. A block is a movie of its own whose frames count from 0, so no link,
# no division and no pair of frames in the U-Net can reach out of it. The blocks cover the annotated frames.


# %%
#| exporti
def clip(movie: Movie, frames: range) -> Movie:
    return replace(movie, shape=(len(frames), *movie.shape[1:]), read=lambda t, region: movie.read(frames[t], region))


def clip_lineage(lineage: Lineage, frames: range) -> Lineage:
    kept = lineage.keep_nodes((lineage.frames >= frames.start) & (lineage.frames < frames.stop))
    return replace(kept, frames=kept.frames - frames.start)


@dataclass(frozen=True, kw_only=True)
class Block(Video):
    """Some `frames` of a video."""

    frames: range

    def frames_of(self) -> Movie:
        return clip(replace(self.movie(), name=self.name), self.frames)

    def source(self) -> Movie | Detections:
        if isinstance(whole := super().source(), Movie):
            return whole
        kept = whole[(whole.frames >= self.frames.start) & (whole.frames < self.frames.stop)]
        return replace(kept, frames=kept.frames - self.frames.start)

    def truth(self) -> Lineage:
        """The estimate of all cells is shared out evenly over the frames."""
        whole, source = super().truth(), self.movie() if self.is_movie else super().source()
        length = len(source) if isinstance(source, Movie) else source.frames.max(initial=0) + 1
        estimate = whole.estimated_nodes and whole.estimated_nodes * len(self.frames) / length
        return replace(clip_lineage(whole, self.frames), estimated_nodes=estimate)


def _blocks(video: Video, settings: PartSettings) -> list[Video]:
    times = video.truth().frames
    first, span = (int(times.min()), int(np.ptp(times)) + 1) if len(times) else (0, 0)
    starts = first + np.arange(settings.count + 1) * (span + settings.buffer) // settings.count
    spans = list(map(range, starts[:-1], starts[1:] - settings.buffer))
    if min(map(len, spans)) < 2:
        raise InputError(
            f"{video.truth_path} covers {span} frames, too few for {settings.count} blocks with {settings.buffer} frames between them. "
            "Lower parts.count or parts.buffer."
        )
    names = [f"{video.name}@{frames[0]}-{frames[-1]}" for frames in spans]
    return [
        Block(**vars(replace(video, name=name, part=("block", video.name))), frames=frames)
        for name, frames in zip(names, spans, strict=True)
    ]


# %% [markdown]
# ## Bundles of lineages
#
# Sisters share their history and their neighbourhood, so a family tree is never split. Trees are ranked by size and then by where they
# start, never by id, and dealt in turn.


# %%
#| exporti
def _bundle_of(truth: Lineage, count: int) -> Ints:
    by_place = np.lexsort([*truth.positions.T, truth.frames])
    _, first, sizes = np.unique(truth.components[by_place], return_index=True, return_counts=True)
    return np.asarray(np.argsort(np.lexsort([first, -sizes]))[truth.components] % count)


@dataclass(frozen=True, kw_only=True)
class Bundle(Video):
    """A whole video, with the truth of only some of its `count` bundles."""

    numbers: tuple[int, ...]
    count: int
    dense: bool

    @property
    def source_name(self) -> str:
        return self.part[1] if self.part else self.name

    def truth(self) -> Lineage:
        whole = super().truth()
        kept = whole.keep_nodes(np.isin(_bundle_of(whole, self.count), self.numbers))
        return replace(kept, estimated_nodes=whole.estimated_nodes or (float(len(whole)) if self.dense else None))


def _bundles(video: Video, settings: PartSettings, dense: bool) -> list[Video]:
    if not len(truth := video.truth()):
        raise InputError(f"{video.truth_path} has no lineage to hold out. Annotate it, or move the video away.")
    count, part = min(settings.count, truth.components.max() + 1), ("lineage", video.name)
    return [
        Bundle(
            **vars(replace(video, name=f"{video.name}@trees{number}", part=part)),
            numbers=(number,),
            count=count,
            dense=dense,
        )
        for number in range(count)
    ]


# %% [markdown]
# ## Which unit
#
# Several videos are split by embryo. A single movie is split by family, which answers the question that its owner usually has: how well are the cells that I
# did not annotate tracked? That takes enough families, and says nothing about false cells. So with complete truth, or few families, it is cut into as
# many blocks as fit.


# %%
#| exporti
def default_unit(videos: Sequence[Video], settings: PartSettings, dense: bool) -> tuple[str, PartSettings]:
    if len(videos) > 1 or not len(truth := videos[0].truth()):
        return "embryo", settings
    if not dense and truth.components.max() + 1 >= settings.count:
        return "lineage", settings
    fitting = (int(np.ptp(truth.frames)) + 1 + settings.buffer) // (_SHORTEST_BLOCK + settings.buffer)
    return "block", replace(settings, count=int(np.clip(fitting, 2, settings.count)))


def cut_videos(videos: Sequence[Video], unit: str, settings: PartSettings, dense: bool) -> list[Video]:
    """The cases of a run: the videos themselves, unless the unit is `block` or `lineage`."""
    if unit == "block":
        return [block for video in videos for block in _blocks(video, settings)]
    if unit == "lineage":
        return [bundle for video in videos for bundle in _bundles(video, settings, dense)]
    return list(videos)


def rejoined(videos: Sequence[Video]) -> list[Video]:
    """With the bundles of each movie put back together, so that it is learned from once."""
    joined: dict[str, Video] = {}
    for video in videos:
        if isinstance(video, Bundle) and isinstance(earlier := joined.get(video.source_name), Bundle):
            video = replace(earlier, numbers=earlier.numbers + video.numbers)
        joined[video.source_name] = video
    return list(joined.values())


# %%
from cellmri.cells.simulate import Simulation, simulate_embryos

scratch = TemporaryDirectory()
(video,) = find_videos(
    simulate_embryos(f"{scratch.name}/one", Simulation(shape=(31, 1, 48, 48), annotated=1), embryos=1, videos=1)
)
early, late = cut_videos([video], "block", PartSettings(count=2, buffer=1), dense=False)
assert np.array_equal(late.source().frame(0), video.source().frame(16)) and late.truth().frames.max() == 14

bundles = cut_videos([video], "lineage", PartSettings(), dense=False)
assert sum(len(bundle.truth().edges) for bundle in bundles) == len(video.truth().edges)
assert len(rejoined(bundles)[0].truth()) == len(video.truth())
cases_of([early, late])
