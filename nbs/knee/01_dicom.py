# %% [markdown]
# # A folder of studies
#
# People's folders come as they come: one folder a series, one flat heap, a CD with a `DICOMDIR` and a viewer on it. So
# nothing about DICOM depends on names or nesting. Every file is opened, and its header says which study it belongs to. NIfTI volumes, arrays and pictures
# are found by the same call, and whatever is not used is accounted for.

# %%
#| default_exp knee.dicom

# %%
#| exporti
import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from cellmri.base.columns import choices, id_column, role_of
from cellmri.base.errors import InputError, first_few, warn
from cellmri.base.tables import name_key, numbers, read_table, refuse_rows
from cellmri.base.workers import map_tasks
from cellmri.knee.io.fast_headers import read_headers
from cellmri.knee.io.headers import Slice, Unreadable
from cellmri.knee.io.names import PICTURES, VOLUMES, NamedSeries, group_files, id_key, split_suffix, words_of
from cellmri.knee.io.series import LABEL_MASK, Side, Sided, agree, named_plane
from cellmri.knee.io.splitting import split_into_stacks, unplaced_stacks, without_repeats
from cellmri.knee.io.stacks import Stack
from cellmri.knee.io.volumes import stacks_of

# %% [markdown]
# A study keeps two lists beside its stacks. What was *left out* was understood and is not needed: a second copy of a
# file, a repeated acquisition. What is *unreadable* was needed and is lost, and a study with any such file is not
# predicted unless the user asks for a fallback.


# %%
#| exporti
class LeftOut(NamedTuple):
    """Slices of a series that are in no stack, and why."""

    series: str
    slices: int
    reason: str


@dataclass(frozen=True)
class Study:
    """One examination. `folder` is the deepest folder that holds all of its files."""

    id: str
    folder: Path
    stacks: tuple[Stack, ...] = ()
    left_out: tuple[LeftOut, ...] = ()
    unreadable: tuple[Unreadable, ...] = ()

    @property
    def side(self) -> Side:
        """The side of the knee that a model is shown."""
        return next((stack.side for stack in self.stacks if not stack.unused), "unknown")


class Survey(NamedTuple):
    """The studies under a folder, and the files that are not scans."""

    studies: list[Study]
    strays: list[Path]


# %% [markdown]
# ## One study
#
# A file copied twice has the same UID at the same position. Both are asked for, because careless anonymisers give every
# file one UID. Slices with no position, and radiographs, are read only where the study has nothing better.
#
# A prediction is about one knee. If a study holds both, the knee with more slices is read, the other is marked, and a
# side given by the user picks between them. In a study of one knee, the user's side simply overrules the evidence.


# %%
#| exporti
def _usable(slices: Sequence[Slice]) -> tuple[list[Slice], Counter[tuple[str, str]]]:
    """The slices to stack, and a count of the others by series and reason."""
    usable: dict[object, Slice] = {}
    skipped: Counter[tuple[str, str]] = Counter()
    for one in slices:
        identity = (one.uid, one.frame, one.instance, one.origin_mm, one.orientation, one.header)
        if usable.setdefault(identity, one) is not one:
            skipped[one.header.series, "a second copy of the same image"] += 1
    return list(usable.values()), skipped


def _one_knee(stacks: Sequence[Stack], override: Side | None) -> Iterator[Stack]:
    yield from (stack for stack in stacks if not stack.has_geometry)
    stacks = [stack for stack in stacks if stack.has_geometry]
    sides = agree([stack.sided for stack in stacks], [stack.centre_mm[0] for stack in stacks])
    slices: Counter[Side] = Counter()
    for stack, sided in zip(stacks, sides, strict=True):
        slices[sided.side] += 0 if stack.unused else len(stack.slices)
    both = bool(slices["left"] and slices["right"])
    shown: Side = override or (
        "left" if slices["left"] > slices["right"] else "right" if slices["right"] else "unknown"
    )
    for stack, sided in zip(stacks, sides, strict=True):
        if both:
            other = "" if sided.side == shown else f"the {shown} knee is the one read"
            problems = (*stack.problems, "the study holds both knees")
            yield replace(stack, sided=sided, problems=problems, unused=stack.unused or other)
        elif override:
            yield replace(stack, sided=Sided(override, f"set by the user; {sided.evidence}", stated=True))
        else:
            yield replace(stack, sided=sided)


def _study(uid: str, slices: Sequence[Slice], unreadable: Sequence[Unreadable], flags: Mapping[str, bool]) -> Study:
    folder = Path(os.path.commonpath({one.file.parent for one in slices} | {one.file.parent for one in unreadable}))
    usable, skipped = _usable(slices)
    placed = [one for one in usable if one.orientation and one.spacing_mm]
    stacks, repeats = without_repeats(split_into_stacks(placed, flags))
    unplaced = [one for one in usable if not (one.orientation and one.spacing_mm)]
    if any(not stack.unused for stack in stacks):
        skipped.update((one.header.series, "no position, orientation or pixel size in the header") for one in unplaced)
    else:
        stacks += unplaced_stacks(unplaced, flags)
    if any(stack.header.modality == "MR" and not stack.unused for stack in stacks):
        others = {
            stack: f"{stack.header.modality or 'a picture'}, not MR"
            for stack in stacks
            if stack.header.modality != "MR"
        }
        stacks = [replace(stack, unused=stack.unused or others.get(stack, "")) for stack in stacks]
    for stack, better in repeats:
        reason = f"a repeated acquisition; series {better.header.series_number} is kept"
        skipped[stack.header.series, reason] += len(stack.slices)
    left_out = [LeftOut(series, count, reason) for (series, reason), count in skipped.items()]
    return Study(uid, folder, tuple(stacks), tuple(left_out), tuple(unreadable))


def _sided(study: Study, sides: Mapping[str, Side]) -> Study:
    override = next((sides[name] for name in (study.id, *reversed(study.folder.parts), "") if name in sides), None)
    return replace(study, stacks=tuple(_one_knee(study.stacks, override)))


# %% [markdown]
# ## Tables beside the images
#
# None is needed. If the competition's `train_series.csv` or `test_series.csv` lies in the folder or next to it, its
# flags become evidence for roles. A `sides.csv` there, with columns `study` and `side`, overrides sides for every command.


# %%
#| exporti
def side_tables(folder: Path) -> list[Path]:
    """The tables that bear on how the images in `folder` are read."""
    places = [folder.parent, folder] if folder.name in ("train_series", "test_series") else [folder]
    names = ("train_series.csv", "test_series.csv", "series.csv", "sides.csv")
    other = {"train_series": "test_series.csv", "test_series": "train_series.csv"}.get(folder.name)
    return [place / name for place in places for name in names if name != other and (place / name).is_file()]


def _flags_and_sides(folder: Path, given: Mapping[str, str]) -> tuple[dict[str, bool], dict[str, Side]]:
    flags: dict[str, bool] = {}
    sides: dict[str, Side] = {}
    spelt: dict[str, Side] = {"l": "left", "left": "left", "r": "right", "right": "right"}
    said = []
    for file in side_tables(folder):
        if file.name == "sides.csv":
            table = read_table(file, ["study", "side"])
            refuse_rows(table, "study", table["study"] == "", "a study's UID or folder name")
            said += [(str(file), study, str(side)) for study, side in zip(table["study"], table["side"], strict=True)]
        elif file.name != "series.csv":
            table = read_table(file, ["SeriesInstanceUID", "Fat_Suppression"])
            rows = zip(table["SeriesInstanceUID"], numbers(table, "Fat_Suppression", blank=True), strict=True)
            flags |= {series: bool(flag) for series, flag in rows if flag in (0, 1)}
    for source, study, side in [*said, *(("--side", study, side) for study, side in given.items())]:
        if side.lower() not in spelt:
            raise InputError(f"{source}: the side of {study or 'the studies'} is '{side}'. Write left or right.")
        sides[study] = spelt[side.lower()]
    return flags, sides


# %% [markdown]
# ## Studies that are not DICOM
#
# These are grouped [by their paths](00_io/06_names.ipynb), with the help of any table of ids in the folder. Where names do not give the plane and contrast,
# a `series.csv` can: its columns are `series` (the name of the file or folder), `plane`, `contrast` (such as `pd fs`) and, if names repeat, `study`.


# %%
#| exporti
def study_column(table: pd.DataFrame) -> str:
    """The column of ids: the usual one, unless it has no telling name and another names each row's study or file."""
    usual, files = id_column(table), r"(image|img|file|folder|scan) ?(name|path|file)?|path"
    if role_of(usual) in ("study", "id") or "study" in choices()["columns"]:
        return usual
    named = (name for name in table if role_of(name) == "study" or re.fullmatch(files, name_key(name)))
    return next((name for name in named if table[name].nunique() >= table[usual].nunique()), usual)


def _listed_ids(folder: Path) -> dict[str, str]:
    """The ids in a folder's tables, by `id_key`."""
    ids: dict[str, str] = {}
    for file in sorted(set(folder.glob("[!.~]*")) - set(side_tables(folder))):
        if file.suffix.lower() in (".csv", ".tsv", ".xlsx"):
            with suppress(InputError):  # Whoever needs the table will say what is wrong with it.
                table = read_table(file)
                ids |= {id_key(cell): cell for cell in table[study_column(table)] if cell}
    return ids


def _described(folder: Path) -> dict[tuple[str, str], str]:
    """The words that series tables have for each study (or "" for all) and series."""
    words = {}
    for file in (file for file in side_tables(folder) if file.name != "sides.csv"):
        ours = file.name == "series.csv"
        study, series, plane = ("study", "series", "plane") if ours else ("", "SeriesInstanceUID", "Anatomical_Plane")
        table = read_table(file, [series], [study, plane, "contrast"])
        if plane in table:
            unknown = [bool(cell) and not named_plane(cell.lower()) for cell in table[plane]]
            refuse_rows(table, plane, unknown, "sagittal, coronal, axial or empty")
        for row in table.to_dict("records"):
            said = f"{row.get(plane, '')} {row.get('contrast', '')}"
            words[id_key(row.get(study, "")), id_key(row[series])] = " ".join(words_of(said))
    return words


def _named_study(
    series: Sequence[NamedSeries], words: Mapping[tuple[str, str], str], flags: Mapping[str, bool]
) -> Study:
    stacks, errors, study = [], [], series[0].study
    for one in series:
        names = [id_key(name) for name in (one.files[0].name, *one.name.split("/"))]
        said = next(filter(None, (words.get((key, name)) for key in (id_key(study), "") for name in names)), "")
        try:
            flagged = next((flags[name] for name in names if name in flags), None)
            stacks += stacks_of(one._replace(words=said or one.words), flagged)
        except Unreadable as error:
            errors.append(error)
    folder = Path(os.path.commonpath([one.files[0].parent for one in series]))
    foreign = [error for error in errors if stacks and split_suffix(error.file.name)[1] not in PICTURES + VOLUMES]
    left_out = [LeftOut(error.file.name, 0, error.cause) for error in foreign]
    return Study(study, folder, tuple(stacks), tuple(left_out), tuple(one for one in errors if one not in foreign))


# %% [markdown]
# Beside DICOM, a picture is usually a thumbnail or a viewer's icon, so it counts only if a table lists it or its name gives a plane. A volume in a DICOM
# study's folder, or named after it, is a converted copy and is skipped, unless it is that study's [label mask](00_io/08_masks.ipynb).

# %%
#| exporti
_NOT_SCANS = r"\.|__MACOSX$|contact-sheets$"


def _named_series(
    path: Path, strays: Sequence[Path], beside_dicom: bool, described: Collection[str]
) -> list[list[NamedSeries]]:
    """For each study, its series."""
    top = path if path.is_dir() else path.parent
    files = [file for file in strays if split_suffix(file.name)[1]]
    files = [file for file in files if not any(re.match(_NOT_SCANS, part) for part in file.relative_to(top).parts)]
    known = {file for file in files if split_suffix(file.name)[1] in PICTURES + VOLUMES}
    if not (files := [file for file in files if file in known or not (beside_dicom or (known and file.parent == top))]):
        return []
    ids, by_study = _listed_ids(path), defaultdict(list)
    for one in group_files(files, top, ids, described):
        volume = split_suffix(one.files[0].name)[1] in VOLUMES
        if not beside_dicom or volume or id_key(one.study) in ids or named_plane(one.words):
            by_study[one.study].append(one)
    return list(by_study.values())


def _with_other_studies(
    path: Path, strays: Sequence[Path], dicom: Sequence[Study], flags: Mapping[str, bool]
) -> tuple[list[Study], list[Path]]:
    """All the studies, and the files that are in none."""
    words = _described(path) if any(split_suffix(file.name)[1] for file in strays) else {}
    named = _named_series(path, strays, bool(dicom), {series for _, series in words})
    studies, by_name, used = list(dicom), defaultdict(set), set()
    for at, study in enumerate(dicom):
        for name in (study.id, *study.folder.parts[len(path.parts) - 1 :]):
            by_name[id_key(name)].add(at)
    by_folder = {study.folder: {at} for at, study in enumerate(dicom) if study.folder != path or len(dicom) == 1}
    for study in map_tasks(partial(_named_study, words=words, flags=flags), named, "Reading headers", portable=True):
        around = [by_folder[place] for place in (study.folder, *study.folder.parents) if place in by_folder]
        if hosts := by_name.get(id_key(study.id)) or next(iter(around), None):
            masks = tuple(stack for stack in study.stacks if stack.unused == LABEL_MASK and len(hosts) == 1)
            studies[min(hosts)] = replace(studies[min(hosts)], stacks=studies[min(hosts)].stacks + masks)
            study = Study(study.id, study.folder, masks)
        else:
            studies.append(study)
        used |= {one.file for stack in study.stacks for one in stack.slices} | {one.file for one in study.unreadable}
    used |= {file.with_name(split_suffix(file.name)[0] + ".json") for file in used}
    return studies, [file for file in strays if file not in used]


# %% [markdown]
# ## The whole folder
#
# A file cut off early may not reach its own study UID. It is then charged to the study of the files beside it, since
# that study is the one now short of a slice. An *empty study* leaves no header at all; it is recognised as a folder
# without images that is named like a UID, or that is bare while each of its neighbours holds one study.


# %%
#| exporti
def list_files(path: Path) -> list[Path]:
    """Every file under `path` in a fixed order, following links."""
    if not path.exists():
        raise InputError(f"{path}: there is no such folder. Give the folder that holds the studies.")
    walk = os.walk(path, followlinks=True)
    return [path] if path.is_file() else [Path(at, name) for at, _, names in sorted(walk) for name in sorted(names)]


def _scan(files: Sequence[Path]) -> tuple[dict[str, list[Slice]], list[Unreadable], list[Path]]:
    """The slices of each study, the files that cannot be read, and those that are not DICOM images."""
    slices, errors, strays = defaultdict(list), [], []
    batches = [files[start : start + 500] for start in range(0, len(files), 500)]
    headers = map_tasks(read_headers, batches, "Reading headers", workers=1, portable=True)
    for file, found in zip(files, chain.from_iterable(headers), strict=True):
        if isinstance(found, Unreadable):
            errors.append(found)
        elif found:
            slices[found[0].header.study].extend(found)
        else:
            strays.append(file)
    return slices, errors, strays


def _owner(error: Unreadable, slices: Mapping[str, list[Slice]]) -> str:
    if error.study in slices:
        return error.study
    beside = [uid for uid, own in slices.items() if any(one.file.parent == error.file.parent for one in own)]
    above = [uid for uid in slices if uid in error.file.parts]
    return next((uids[0] for uids in (beside, above) if len(uids) == 1), error.study or error.file.parent.name)


def _empty_studies(path: Path, studies: Sequence[Study]) -> Iterator[Study]:
    filled = Counter(place for study in studies for place in (study.folder, *study.folder.parents))
    if path.is_dir() and all(study.folder != path for study in studies):
        for folder in sorted(set(filter(Path.is_dir, path.iterdir())) - set(filled)):
            one_each = all(filled[other] <= 1 for other in path.iterdir())
            if re.fullmatch(r"\d+(\.\d+){2,}", folder.name) or (one_each and not list_files(folder)):
                yield Study(folder.name, folder)


# %%
#| export
def read_studies(path: str | Path, sides: Mapping[str, str] | None = None) -> Survey:
    """Group the scans under a folder into studies and stacks, reading headers only.

    `sides` overrides the side of studies by UID or folder name; the key "" stands for all of them.
    """
    path = Path(path)
    files = list_files(path)
    flags, overrides = _flags_and_sides(path, sides or {})
    slices, errors, strays = _scan(files)
    unreadable = defaultdict(list)
    for error in errors:
        unreadable[_owner(error, slices)].append(error)
    studies = [_study(uid, slices[uid], unreadable[uid], flags) for uid in sorted({*slices, *unreadable})]
    studies, strays = _with_other_studies(path, strays, studies, flags)
    if not (studies := [_sided(study, overrides) for study in studies]):
        raise InputError(
            f"{path}: no DICOM image, NIfTI volume, .npy array or picture among its {len(files)} files. "
            "Give the folder that holds the studies, and unpack any archive."
        )
    unmatched = set(overrides) - {"", *(name for study in studies for name in (study.id, *study.folder.parts))}
    if given := sorted(unmatched & set(sides or {})):
        raise InputError(f"{path}: a side is given for {first_few(given)}, but no study has that UID or folder name.")
    if unmatched and (path / "sides.csv").exists():
        warn(f"{path / 'sides.csv'}: no study has the UID or folder name {first_few(sorted(unmatched))}.")
    return Survey([*studies, *_empty_studies(path, studies)], sorted(set(strays) - set(side_tables(path))))


def read_stacks(path: str | Path, side: str | None = None) -> list[Stack]:
    """Every stack in a file or under a folder. Fails on an unreadable file, where `read_studies` lists it."""
    studies = read_studies(path, {"": side} if side else None).studies
    for study in studies:
        if study.unreadable:
            raise study.unreadable[0]
    return [stack for study in studies for stack in study.stacks]


# %% [markdown]
# ## A real knee
#
# This series is 192 files: big endian, eight degrees oblique, with eight echoes interleaved, no description and a blank
# laterality (data: Anthony Gatti). It comes apart into eight stacks, and its position gives its side.

# %%
from cellmri.base.figures import figure
from cellmri.knee.phantom import example_knee

[study] = read_studies(example_knee()).studies
stacks = study.stacks[:: len(study.stacks) // 4]
assert study.side != "unknown" and not (study.left_out or study.unreadable)

with figure(1, 4, (11, 3.3)) as (drawn, panels):
    for panel, stack in zip(panels, stacks, strict=False):
        panel.imshow(stack.pixels[8], cmap="gray", vmax=stacks[0].pixels[8].max())
        panel.set(title=f"TE {stack.header.te_ms:.0f} ms")
        panel.axis("off")
    drawn.suptitle(f"One slice of four of the {len(study.stacks)} stacks")
print(f"{stacks[0].role}: {stacks[0].role.evidence}", f"{study.side}: {stacks[0].sided.evidence}", sep="\n")
drawn
