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
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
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
# ## What names the study
#
# The study is the first folder whose name is neither a container's nor a series'. Where there is none, it is what the file's name says before its first
# series word. Names can mislead, so ids that a table lists outrank both rules, however a spreadsheet has spelt them.

# %%
#| exporti
_SPLIT = re.compile(r"train(ing)?|val(id(ation)?)?|test(ing)?|(train|test)_(series|images)", re.IGNORECASE)
_CONTAINER = re.compile(
    r"(images?|imgs?)(tr|ts)?|scans?|studies|data|raw(data)?|derivatives|volumes?|slices|nifti|nii|npy|pngs?|jpe?gs?|anat|mri?",
    re.IGNORECASE,
)
_DCM2NIIX_TAIL = re.compile(r"(_+(\d{14}|0)_\d+)?(_e\d+)?(_(ph|real|imaginary))?$")


def id_key(name: str) -> str:
    """What two spellings of an id share: `0017`, `17` and `images/0017.png`."""
    return re.sub(r"^0+(?=\d+$)", "", split_suffix(re.split(r"[/\\]", name)[-1])[0])


def _before_series_words(name: str) -> str:
    if bids := re.match(r"sub-[^_]+(_ses-[^_]+)?", name):
        return bids[0]
    return _COMPOUND.split(_DCM2NIIX_TAIL.sub("", name))[0].rstrip("_-. ")


def _listed_start(name: str, ids: Collection[str]) -> str:
    """The longest start of a name, in whole words, that is a listed id."""
    ends = [word.end() for word in re.finditer(r"[^\W_]+", name)]
    return next((name[:end] for end in [len(name), *reversed(ends)] if id_key(name[:end]) in ids), "")


class _Hints(NamedTuple):
    ids: Collection[str]  # the keys of those that tables list
    series: Collection[str]  # the names that a series table lists
    slices: Collection[Path]  # pictures whose numbers count slices, and so are no ids


def _study_path(file: Path, top: Path, hints: _Hints) -> tuple[str, ...]:
    """The names that tell a file's study from the others, ending in its id. Empty if `top` is itself the study."""
    stem, suffix = split_suffix(file.name)
    stem = _numbered(stem)[0] if file in hints.slices else stem
    folders = [name for name in file.parent.relative_to(top).parts if not _CONTAINER.fullmatch(name)]
    splits = tuple(name for name in folders if _SPLIT.fullmatch(name))
    folders = [name for name in folders if name not in splits]
    own = [
        name for name in folders if id_key(name) in hints.ids or not (_COMPOUND.search(name) or name in hints.series)
    ]
    listed = [at for at, name in enumerate(own) if id_key(name) in hints.ids]
    if listed:
        return (*splits, *own[: listed[0] + 1])
    start = _before_series_words(stem)
    if named := _listed_start(stem, hints.ids) or (start if stem.startswith("sub-") else ""):
        return (*splits, named)
    if own:
        holds_series = suffix not in PICTURES or _COMPOUND.search(" ".join([*folders, stem]))
        return (*splits, *(own if holds_series else own[:1]))
    named = next(
        filter(None, [*map(_before_series_words, folders), "" if file in hints.slices and start == stem else start]), ""
    )
    return (*splits, named) if named else ()


# %% [markdown]
# `001.png`, `002.png` and so on are slices in a study's folder, and studies in a folder called `images`. They are taken for studies where a table lists
# them, or where they lie in no folder of their own and do not count up as slices do.


# %%
#| exporti
def _slice_files(files: Sequence[Path], top: Path, ids: Collection[str]) -> set[Path]:
    runs: dict[tuple[Path, str], dict[Path, int]] = defaultdict(dict)
    for file in files:
        stem, suffix = split_suffix(file.name)
        name, number = _numbered(stem)
        if suffix in PICTURES and number is not None:
            runs[file.parent, name][file] = number
    slices: set[Path] = set()
    for (folder, name), run in runs.items():
        above = [part for part in folder.relative_to(top).parts if not _SPLIT.fullmatch(part)]
        own = [part for part in above if not _CONTAINER.fullmatch(part) and _before_series_words(part)]
        in_listed = any(id_key(part) in ids for part in [*own, top.name])
        if not in_listed and any(id_key(file.name) in ids for file in run):
            continue
        heap = _CONTAINER.fullmatch(top.name) or _SPLIT.fullmatch(top.name)
        counting = 2 < len(run) >= 0.8 * (max(run.values()) - min(run.values()) + 1) and not heap
        if in_listed or own or counting or (_COMPOUND.search(name) and _before_series_words(name)):
            slices |= set(run)
    return slices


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
    hints = _Hints(ids, series, _slice_files(files, top, ids))
    whole = id_key(top.name) in ids and not any(
        id_key(name) in ids for file in files for name in file.relative_to(top).parent.parts
    )
    groups: dict[tuple[tuple[str, ...], Path, str], list[Path]] = defaultdict(list)
    for file in natsorted(files):
        stem = _numbered(split_suffix(file.name)[0])[0] if file in hints.slices else file.name
        groups[() if whole else _study_path(file, top, hints), file.parent, stem].append(file)
    names = Counter(path[-1] for path in {path for path, _, _ in groups} if path)
    found = []
    for (path, folder, stem), members in groups.items():
        study = "/".join(path) if path and names[path[-1]] > 1 else path[-1] if path else top.absolute().name
        parts = [*folder.relative_to(top).parts, split_suffix(stem)[0]]
        about = [
            part.removeprefix(study).strip("_-. ")
            for part in parts
            if part not in path[:-1] and not _CONTAINER.fullmatch(part)
        ]
        name = "/".join(filter(None, about))
        study = study if "/" in study else ids.get(id_key(study), study)
        found.append(NamedSeries(study, name or study, tuple(members), " ".join(words_of(name))))
    return found


# %%
import pandas as pd

listing = """studies/17/sagittal_t2.png studies/18/sag_pd_fs/1.png studies/18/sag_pd_fs/2.png train/sagittal/0019.npy
sub-20/anat/sub-20_acq-sag_T2w.nii.gz images/21_t2.nii.gz masks/21_t2.nii.gz images/p22L.png"""
found = group_files([Path("data", path) for path in listing.split()], Path("data"), ids={})
assert {one.study for one in found} == {"17", "18", "0019", "sub-20", "21", "p22L"} and len(found) == 7
pd.DataFrame(found).assign(files=[len(one.files) for one in found])
