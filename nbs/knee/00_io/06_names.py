# %% [markdown]
# # Studies without headers
#
# A DICOM file says which study and series it belongs to. A NIfTI volume, an array or a picture says so only by its path, and every public
# data set has a habit of its own:
#
# | Path | Study | Series |
# |---|---|---|
# | `studies/17/sagittal_t2.png` | 17 | one picture |
# | `17/sag_pd_fs/012.png`, `17/sag_pd_fs_012.png` | 17 | numbered slices |
# | `train/sagittal/0017.npy` (MRNet) | 0017 | one array |
# | `sub-17/anat/sub-17_acq-sag_T2w.nii.gz` (BIDS) | sub-17 | one volume |
# | `images/17_t2.nii.gz`, `masks/17_t2.nii.gz` | 17 | a volume and its label mask |
# | `images/p17L.png` | p17L | one picture |
#
# One idea reads them all. Some words of a path describe a *series*, some name a mere container, and what is left names the study.

# %%
#| default_exp knee.io.names

# %%
#| exporti
import json
import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from natsort import natsorted

PICTURES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff")
VOLUMES = (".nii", ".nii.gz", ".npy")
OTHER_FORMATS = (
    ".mha",
    ".mhd",
    ".nrrd",
    ".nhdr",
    ".mgz",
    ".hdr",
    ".par",
    ".h5",
    ".hdf5",
    ".mat",
    ".npz",
    ".pkl",
    ".pt",
)


def split_suffix(name: str) -> tuple[str, str]:
    """A file's stem and its suffix in lower case; no suffix unless it is that of a scan."""
    suffix = next((one for one in (*PICTURES, *VOLUMES, *OTHER_FORMATS) if name.lower().endswith(one)), "")
    return name[: len(name) - len(suffix)], suffix


# %% [markdown]
# ## Words that describe a series
#
# A word counts only if it is made wholly of known ones. So `SagT2FS` is three words, while `PD017` and `Corinna` stay ids.

# %%
#| exporti
MASK_WORDS = r"masks?|segmentations?|segs?|dseg|probseg|labels?(?:tr|ts)?|labelmaps?|annotations?|rois?|gt|overlays?"
_SERIES_WORD = re.compile(
    r"sagittal|sagital|sag|coronal|cor|axial|axi?|transvers(?:al|e)|tra|t[12]map|t[12]w?|pdw?|stir|tirm|flair|dess|dwi|adc"
    rf"|nofs|fatsat|fs|spair|spir|tse|fse|space|cube|vista|vibe|[23]d|locali[sz]er|scout|{MASK_WORDS}"
)
_COMPOUND = re.compile(rf"(?<![^\W_])(?:{_SERIES_WORD.pattern})+(?![^\W_])", re.IGNORECASE)


def words_of(name: str) -> list[str]:
    """The words of a name in lower case, with compounds of series words taken apart."""
    return re.findall(
        r"[^\W_]+", _COMPOUND.sub(lambda run: " ".join(_SERIES_WORD.findall(run[0].lower())), name).lower()
    )


def _numbered(stem: str) -> tuple[str, int | None]:
    """A picture's stem without its slice number, and that number."""
    found = re.search(r"(\d+)\)?$", stem)
    if not found or any(run.end() == len(stem) for run in _COMPOUND.finditer(stem)):
        return stem, None
    return stem[: found.start()].rstrip("_-. ("), int(found[1])


# %%
assert words_of("SagT2FS_PD017") == ["sag", "t2", "fs", "pd017"]
assert [_numbered(stem) for stem in ("sag_t2", "sag_t2_012", "IMG (3)")] == [
    ("sag_t2", None),
    ("sag_t2", 12),
    ("IMG", 3),
]

# %% [markdown]
# ## What a name says of its study
#
# It is what comes before the first series word. BIDS says more exactly, and so does dcm2niix, which names a volume after its source folder, then its protocol,
# time and series number.

# %%
#| exporti
_SPLIT = re.compile(r"train(ing)?|val(id(ation)?)?|test(ing)?|(train|test)_(series|images)", re.IGNORECASE)
_CONTAINER = re.compile(
    r"(images?|imgs?)(tr|ts)?|scans?|studies|data|raw(data)?|derivatives|volumes?|slices|nifti|nii|npy|pngs?|jpe?gs?|anat|mri?",
    re.IGNORECASE,
)


def id_key(name: str) -> str:
    """What two spellings of an id share: `0017`, `17` and `images/0017.png`."""
    return re.sub(r"^0+(?=\d+$)", "", split_suffix(re.split(r"[/\\]", name)[-1])[0])


def _before_series_words(name: str) -> str:
    if bids := re.match(r"sub-[^_]+(_ses-[^_]+)?", name):
        return bids[0]
    start = _COMPOUND.split(name)[0].rstrip("_-. ")
    return "" if _CONTAINER.fullmatch(start) else start


def _without_converters_words(file: Path, stem: str) -> str:
    if re.fullmatch("imagesT[rs]", file.parent.name):  # nnU-Net numbers a study's series.
        return re.sub(r"_\d{4}$", "", stem)
    with suppress(OSError, ValueError, AttributeError, TypeError):
        tags = json.loads(file.with_name(f"{stem}.json").read_bytes())
        for words in filter(
            None, (re.findall(r"[A-Za-z0-9]+", tags.get(key, "")) for key in ("ProtocolName", "SeriesDescription"))
        ):
            stem = re.split(rf"(?:^{tags.get('SeriesNumber')}_|^|_)" + r"[\W_]*".join(words) + r"(?![^\W_])", stem)[0]
        return re.sub(r"(_+\d{11,14}_\d+)?(_e\d+)?(_(ph|real|imaginary))?$", "", stem)
    return stem


def _listed_start(name: str, ids: Collection[str]) -> str:
    """The longest start of a name, in whole words, that is a listed id."""
    ends = [word.end() for word in re.finditer(r"[^\W_]+", name)]
    return next((name[:end] for end in [len(name), *reversed(ends)] if id_key(name[:end]) in ids), "")


# %% [markdown]
# ## Folders or files
#
# A study's *own* folder is one whose name is not a container's, a split's or a series', and which does not merely wrap the whole export. Names can mislead, so
# ids that a table lists outrank these rules, however a spreadsheet has spelt them.
#
# `001.png`, `002.png` and so on are slices in a study's own folder, and studies in a folder called `images`. Elsewhere they are slices if they count up
# as slices do and no table lists them. A slice's number is never taken for the id of another study.


# %%
#| exporti
class _Tree:
    """What is decided once for all the files under `top`."""

    def __init__(self, files: Sequence[Path], top: Path, ids: Collection[str], series: Collection[str]) -> None:
        self.top, self.ids = top, ids
        parts = {folder: folder.relative_to(top).parts for folder in {file.parent for file in files}}
        shared = Path(os.path.commonpath([Path(*names) for names in parts.values()])).parts
        wrappers = {name for name in shared if not re.search(r"\d", name) and id_key(name) not in ids}

        def is_own(name: str) -> bool:
            other = _CONTAINER.fullmatch(name) or _SPLIT.fullmatch(name) or _COMPOUND.search(name)
            return id_key(name) in ids or not (other or name in series or name in wrappers)

        self.own = {folder: tuple(filter(is_own, names)) for folder, names in parts.items()}
        self.alone = next(
            (name for name in reversed(shared) if name in wrappers and _before_series_words(name)), top.absolute().name
        )
        places = {(id_key(file.name), self.own[file.parent]) for file in files if self.own[file.parent]}
        repeated = len({key for key, _ in places}) < len(places)
        self.by_folder = repeated or any(id_key(name) in ids for names in self.own.values() for name in names)
        self.slices = self._slices(files)

    def file_ids(self, folder: Path) -> Collection[str]:
        """The ids that the files in a folder may be named after."""
        return () if self.by_folder and self.own[folder] else self.ids

    def _slices(self, files: Sequence[Path]) -> set[Path]:
        runs: dict[tuple[Path, str], dict[Path, int]] = defaultdict(dict)
        for file in files:
            stem, suffix = split_suffix(file.name)
            name, number = _numbered(stem)
            if suffix in PICTURES and number is not None:
                runs[file.parent, name][file] = number
        slices: set[Path] = set()
        for (folder, name), run in runs.items():
            if any(id_key(file.name) in self.file_ids(folder) for file in run):
                continue
            heap = _CONTAINER.fullmatch(folder.absolute().name) or _SPLIT.fullmatch(folder.absolute().name)
            counting = 2 < len(run) >= 0.8 * (max(run.values()) - min(run.values()) + 1) and not heap
            of_series = any(_COMPOUND.search(text) and _before_series_words(text) for text in (name, folder.name))
            if self.own[folder] or counting or of_series or _listed_start(name, self.ids):
                slices |= set(run)
        return slices


# %% [markdown]
# The study is then the listed folder, the listed file, the file's own folder, or what the names say, in that order. Files of which nothing names a study
# are one study, named after the folder that holds them.


# %%
#| exporti
def _study_path(file: Path, tree: _Tree) -> tuple[str, ...]:
    """The names that tell a file's study from the others, ending in its id."""
    (stem, suffix), own, sliced = split_suffix(file.name), tree.own[file.parent], file in tree.slices
    stem, folders = _numbered(stem)[0] if sliced else stem, file.parent.relative_to(tree.top).parts
    splits = tuple(name for name in folders if _SPLIT.fullmatch(name))
    if listed := [at for at, name in enumerate(own) if id_key(name) in tree.ids]:
        return (*splits, *own[: listed[0] + 1])
    start = _before_series_words(stem if suffix in PICTURES else _without_converters_words(file, stem))
    if named := _listed_start(stem, tree.file_ids(file.parent)) or start * stem.startswith("sub-"):
        return (*splits, named)
    if own:
        holds_series = suffix not in PICTURES or _COMPOUND.search(" ".join([*folders, stem]))
        return (*splits, *(own if holds_series else own[:1]))
    rest = _COMPOUND.sub("", stem).strip("_-. ")
    in_heap = _CONTAINER.fullmatch(file.absolute().parent.name) and rest.isdigit()
    names = [_before_series_words(name) for name in folders if _COMPOUND.search(name)]
    names += ["" if sliced and start == stem else start, rest if in_heap or id_key(rest) in tree.ids else ""]
    return (*splits, next(filter(None, names), tree.alone))


# %% [markdown]
# ## Grouping
#
# Two studies of one name, such as `train/1` and `test/1`, keep their folders in their ids.


# %%
#| exporti
class NamedSeries(NamedTuple):
    """The files of one series in order, and the words of their path that describe it."""

    study: str
    name: str
    files: tuple[Path, ...]
    words: str


def group_files(
    files: Sequence[Path], top: Path, ids: Mapping[str, str], series: Collection[str] = ()
) -> list[NamedSeries]:
    """The series among files that all lie under `top`. `ids` has the listed studies' spellings by `id_key`."""
    tree = _Tree(files, top, ids, series)
    groups: dict[tuple[tuple[str, ...], Path, str], list[Path]] = defaultdict(list)
    for file in natsorted(files):
        stem = _numbered(split_suffix(file.name)[0])[0] if file in tree.slices else file.name
        groups[_study_path(file, tree), file.parent, stem].append(file)
    names, found = Counter(path[-1] for path in {path for path, _, _ in groups}), []
    for (path, folder, stem), members in groups.items():
        study = "/".join(path) if names[path[-1]] > 1 else ids.get(id_key(path[-1]), path[-1])
        parts = [part for part in (*folder.relative_to(top).parts, split_suffix(stem)[0]) if part not in path]
        about = [re.sub(rf"^{re.escape(path[-1])}[\W_]+", "", part) for part in parts if not _CONTAINER.fullmatch(part)]
        name = "/".join(filter(None, about))
        found.append(NamedSeries(study, name or path[-1], tuple(members), " ".join(words_of(name))))
    return found


# %%
import pandas as pd

listing = """studies/17/sagittal_t2.png studies/18/sag_pd_fs/1.png studies/18/sag_pd_fs/2.png train/sagittal/0019.npy
sub-20/anat/sub-20_acq-sag_T2w.nii.gz images/21_t2.nii.gz masks/21_t2.nii.gz images/p22L.png"""
found = group_files([Path("data", path) for path in listing.split()], Path("data"), ids={})
assert {one.study for one in found} == {"17", "18", "0019", "sub-20", "21", "p22L"} and len(found) == 7
pd.DataFrame(found).assign(files=[len(one.files) for one in found])
