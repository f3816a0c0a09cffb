# %% [markdown]
# # Prepare once, train many times
#
# The competition is 570 GB of DICOM, and an experiment reads every study in every epoch of every fold. So views are made once
# and kept. A cache is only safe if it cannot be stale, so an entry's key is everything that it was made from: the view settings,
# and the name, size and times of each source file. Change one slice and that study alone is made again.
#
# The cache is the folder `CELLMRI_CACHE`, or else `cellmri` in the user's cache folder, and may be deleted at any time. It holds
# pixels and UIDs. It holds no path and no header's free text, since either may name a patient.
# What it remembers of the headers is [encrypted](../../evidence/00_cases/00_pseudonyms.ipynb).

# %%
#| default_exp knee.preprocess.cache

# %%
#| exporti
import hashlib
import json
import os
import shutil
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import TypeAdapter
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from cellmri.base.errors import InputError, first_few, warn
from cellmri.base.files import cache_entry, cache_folder, fingerprint, read_record, record_text, write_record
from cellmri.base.workers import map_tasks, on_cluster
from cellmri.evidence.cases.copies import middle, signature
from cellmri.evidence.cases.pseudonyms import lock, unlock
from cellmri.knee.dicom import Study, list_files, read_studies, side_tables
from cellmri.knee.io.headers import Unreadable, pseudonym
from cellmri.knee.io.masks import mask_boxes, parse_labels
from cellmri.knee.preprocess.auto import fit_to_data
from cellmri.knee.preprocess.views import Views, ViewSettings, choose_stacks, study_views

_VERSION = 4  # of the stored format and of the way that views are made; raising it retires every entry
_ARRAYS = ("slabs", "windows", "role", "frames_mm", "centre_mm", "acquisition")


def _path(kind: str, key: str) -> Path:
    return cache_folder() / "knee" / kind / (f"{key}.safetensors" if kind == "views" else f"{key}.json")


# %% [markdown]
# ## Views under their own digest
#
# Views are filed under a digest of what they hold. A run records those digests, so it knows its data by content, and can be resumed
# after the images have moved. `StoredViews` looks like a dictionary, and loads a study only when asked for it.


# %%
#| exporti
def _store(views: Views) -> str:
    arrays = {name: np.ascontiguousarray(getattr(views, name)) for name in _ARRAYS}
    about = json.dumps({"side": views.side, "series": views.series, "share_used": views.share_used})
    hasher = hashlib.sha256(about.encode())
    for array in arrays.values():
        hasher.update(array.data)
    digest = hasher.hexdigest()
    with cache_entry(_path("views", digest)) as draft:
        save_file(arrays, draft, {"version": str(_VERSION), "about": about})
    return digest


class StoredViews(Mapping[str, Views]):
    def __init__(self, digests: Mapping[str, str]) -> None:
        self.digests = dict(digests)

    def __getitem__(self, study: str) -> Views:
        file = _path("views", self.digests[study])
        try:
            with safe_open(file, "numpy") as stored:
                about = json.loads(stored.metadata()["about"])
                arrays = {name: stored.get_tensor(name) for name in _ARRAYS}
        except (OSError, SafetensorError):
            raise InputError(
                f"{file}: these cached views are missing or damaged. Delete the file and run the command again. "
                "On a cluster, CELLMRI_CACHE must be a folder that every worker shares."
            ) from None
        return Views(**arrays, **about | {"series": tuple(about["series"])})

    def __iter__(self) -> Iterator[str]:
        return iter(self.digests)

    def __len__(self) -> int:
        return len(self.digests)


# %% [markdown]
# ## One study
#
# A study that fails is a result like any other, so it cannot stop the rest. Its `problem` gives the cause and is safe to store; the
# file's name goes in `where`, which is shown to the user and never written down.


# %%
#| exporti
@dataclass(frozen=True)
class Prepared:
    """What is remembered of a study. It has either a `digest` of views or a `problem`."""

    uid: str
    aliases: Sequence[str] = ()  # pseudonyms of the folders that hold it, by which a table may call it
    digest: str = ""
    patient: str = ""
    side: str = "unknown"
    scanner: str = ""
    field_tesla: float | None = None
    frequency_mhz: float | None = None
    roles: Sequence[str] = ()  # those that a stack fills
    share_used: float = 0.0
    notes: str = ""  # the problems of the stacks that it shows, such as missing slices
    centre_mm: Sequence[float] = ()  # the origin of the knee frame, in LPS
    series: Sequence[str] = ()  # as in `Views`
    fields_mm: Mapping[str, list[Any]] = field(default_factory=dict)  # by series, each stack's centre and three edges
    problem: str = ""
    accession: str = ""  # its digest
    signature: str = ""  # of its pixels, by which its copies are found
    both_knees: bool = False
    has_geometry: bool = True
    masked_mm: Mapping[str, list[Any]] = field(default_factory=dict)  # the corners of each region that label masks give
    where: str = field(default="", compare=False)

    @property
    def complaint(self) -> str:
        return f"{self.where}: {self.problem}" if self.where else self.problem


# %% [markdown]
# A study is recognised by its files' paths, sizes, inodes and times, so a second run decodes no pixels. The time of the last change is among them, which no
# program can set back. An entry counts only while the views it points to still
# exist, which makes any part of the cache safe to delete.


# %%
#| exporti
def _stamps(files: Iterable[Path]) -> list[tuple[str, int, int, int, int]]:
    stamps, here = [], f"{Path.cwd()}{os.sep}"
    for file in files:
        with suppress(FileNotFoundError):  # a broken link
            at, name = file.stat(), str(file) if file.is_absolute() else f"{here}{file}"
            stamps.append((name, at.st_size, at.st_mtime_ns, at.st_ctime_ns, at.st_ino))
    return stamps


def _recall(key: str) -> list[Prepared] | None:
    """The studies stored under a key, if their views are all still there."""
    try:
        locked = read_record(_path("studies", key), "view index")["studies"]
        studies = [Prepared(**entry) for entry in unlock(locked)]
    except InputError:
        return None
    return studies if all(_path("views", one.digest).exists() for one in studies if one.digest) else None


def _remember(key: str, studies: Sequence[Prepared]) -> None:
    if not any(one.where for one in studies):  # what could not be read is tried again: a codec may have been installed
        with cache_entry(_path("studies", key)) as draft:
            draft.write_bytes(record_text("view index", {"studies": lock([vars(one) for one in studies])}).encode())


def _fields(study: Study) -> dict[str, list[Any]]:
    fields = defaultdict(list)
    for stack in study.stacks:
        depth = stack.origins_mm[-1] - stack.origins_mm[0] + stack.steps_mm[0]
        edges = [depth, *(stack.steps_mm[1:] * np.c_[list(stack.shape[1:])])]
        fields[stack.header.series].append(np.round([stack.centre_mm, *edges], 2).tolist())
    return dict(fields)


# %% [markdown]
# One unreadable file fails its study, since a stack with a silent hole would look like any other. The key also holds the settings and the role given to
# each stack, so changing either prepares the study again.


# %%
#| exporti
def _made(study: Study, settings: ViewSettings, aliases: Sequence[str]) -> Prepared:
    accession = next(filter(None, (stack.header.accession for stack in study.stacks)), "")
    both_knees = {"left", "right"} <= {stack.side for stack in study.stacks}
    failed = partial(Prepared, study.id, aliases, side=study.side, accession=accession)
    try:
        if study.unreadable:
            raise study.unreadable[0]
        views = study_views(study, settings) if study.stacks else None
        masked = mask_boxes(study.stacks, settings.regions.labels)
        shown = list(choose_stacks(study.stacks, settings.roles).values())
        hashes = signature(stack.read(middle(len(stack.slices))) for stack in shown)
    except Unreadable as error:
        return failed(problem=error.cause, where=first_few(one.file for one in study.unreadable or [error]))
    if not study.stacks:
        return failed(problem="the study has no usable images. Export it again.", where=str(study.folder))
    if views is None:
        has = first_few(dict.fromkeys(stack.unused or str(stack.role) for stack in study.stacks))
        return failed(problem=f"none of its stacks ({has}) has a role in views.roles ({first_few(settings.roles, 9)}).")
    header, notes = shown[0].header, [problem for stack in shown for problem in stack.problems]
    unmasked = parse_labels(settings.regions.of_crops).keys() - masked.keys()
    notes += [f"no mask gives the {region}, so it is placed by rule" for region in sorted(unmasked)]
    return Prepared(
        study.id,
        aliases,
        _store(views),
        patient=header.patient,
        signature=hashes,
        side=views.side,
        scanner=header.scanner,
        field_tesla=header.field_tesla and round(header.field_tesla, 1),
        frequency_mhz=header.frequency_mhz,
        roles=[role for role, series in zip(settings.roles, views.series, strict=True) if series],
        share_used=views.share_used,
        notes="; ".join(dict.fromkeys(notes)),
        accession=accession,
        both_knees=both_knees,
        has_geometry=all(stack.has_geometry for stack in shown),
        centre_mm=views.centre_mm.tolist(),
        series=list(views.series),
        fields_mm=_fields(study),
        masked_mm={name: box.tolist() for name, box in masked.items()},
    )


def _prepare(root: Path, settings: ViewSettings, study: Study) -> Prepared:
    files = sorted({one.file for stack in study.stacks for one in stack.slices}, key=str)
    names = [*study.folder.parts[len(root.parts) - 1 :], *(file.stem for file in files if len(files) == 1)]
    aliases = [pseudonym(name) for name in names]
    read_as = [(str(stack.role), stack.side, stack.unused, repr(stack.header)) for stack in study.stacks]
    key = fingerprint([_VERSION, asdict(settings), _stamps(files), read_as, aliases, study.id, len(study.unreadable)])
    [prepared] = _recall(key) or [_made(study, settings, aliases)]
    _remember(key, [prepared])
    return prepared


# %% [markdown]
# ## A folder
#
# The whole folder has a key too. If no file in it has changed, not even a header is read.


# %%
#| exporti
def _prepare_each(root: Path, settings: Sequence[ViewSettings], study: Study) -> list[Prepared]:
    reused = len(settings) > 1 or settings[0].kinds != ("whole",)
    sharing = replace(study, stacks=tuple(replace(stack, kept={} if reused else None) for stack in study.stacks))
    return [_prepare(root, one, sharing) for one in settings]


def _contents(folder: Path, sides: Mapping[str, str] | None) -> str:
    files, entries = [*list_files(folder), *side_tables(folder)], sorted(entry.name for entry in folder.glob("*"))
    return fingerprint([_VERSION, _stamps(files), entries, sides or {}])


def _survey(folder: Path, sides: Mapping[str, str] | None) -> list[Study]:
    survey = read_studies(folder, sides)
    if strays := [file for file in survey.strays if file.suffix not in (".csv", ".xlsx")]:
        warn(f"{folder}: stray files skipped (not scans): {len(strays):,}.")
    return survey.studies


def _prepare_all(
    folder: Path, settings: Sequence[ViewSettings], studies: Sequence[Study], contents: str
) -> dict[ViewSettings, list[Prepared]]:
    shutil.rmtree(_path("index", "any").parent, ignore_errors=True)  # Version 3 kept patients' plain digests there.
    made = map_tasks(partial(_prepare_each, folder, settings), studies, "Preparing views", portable=True)
    known = {one: [study[at] for study in made] for at, one in enumerate(settings)}
    for one, prepared in known.items():
        _remember(fingerprint([asdict(one), contents]), prepared)
    return known


def prepare_together(
    folder: Path, settings: Sequence[ViewSettings], sides: Mapping[str, str] | None = None
) -> list[list[Prepared]]:
    """The studies under a folder for each of several settings. No slice is decoded twice."""
    folder = folder.absolute() if on_cluster() else folder
    contents = _contents(folder, sides)
    known = {one: found for one in settings if (found := _recall(fingerprint([asdict(one), contents]))) is not None}
    if missing := list(dict.fromkeys(one for one in settings if one not in known)):
        known |= _prepare_all(folder, missing, _survey(folder, sides), contents)
    return [known[one] for one in settings]


def fitted_views(folder: Path, settings: ViewSettings) -> ViewSettings:
    """The settings with those of `auto` chosen for a folder. While its headers are at hand, its views are made too."""
    if not settings.auto:
        return settings
    folder = folder.absolute() if on_cluster() else folder
    contents = _contents(folder, None)
    record = _path("studies", fingerprint(["auto", asdict(settings), contents]))
    if not record.exists():
        studies = _survey(folder, None)
        _prepare_all(folder, [fitted := fit_to_data(settings, studies)], studies, contents)
        write_record(record, "view settings", {"settings": asdict(fitted)})
    return TypeAdapter(ViewSettings).validate_python(read_record(record, "view settings")["settings"])


def prepare(folder: Path, settings: ViewSettings, sides: Mapping[str, str] | None = None) -> list[Prepared]:
    """Make or find the views of every study under a folder."""
    return prepare_together(folder, [settings], sides)[0]


def match(ids: Iterable[str], studies: Sequence[Prepared], table: Path | None = None) -> dict[str, Prepared]:
    """The study that each id of a table means: the one with that UID, or else the one in a folder of that name.

    If the `table` is named, the user is told of any studies that it leaves out.
    """
    by_uid, by_alias = {one.uid: one for one in studies}, defaultdict(list)
    for one in studies:
        for alias in set(one.aliases):
            by_alias[alias].append(one)

    def meant(name: str) -> Prepared:
        found = [by_uid[name]] if name in by_uid else by_alias[pseudonym(name)]
        if len(found) > 1:
            return Prepared("", problem=f"its folder holds {len(found)} studies. Use their UIDs as ids.")
        return found[0] if found else Prepared("", problem="no images have this study UID or folder name.")

    matched = {name: meant(name) for name in ids}
    listed = {one.uid for one in matched.values()}
    unlisted = [f"{one.uid} ({one.complaint})" if one.where else one.uid for one in studies if one.uid not in listed]
    if table and unlisted:
        warn(f"{table} has no row for the study {first_few(unlisted)}, so its images are not used.")
    return matched


# %% [markdown]
# The second call finds what the first one made, and other settings make something else.

# %%
from tempfile import TemporaryDirectory

from cellmri.knee.phantom import example_knee

scratch = TemporaryDirectory()
os.environ["CELLMRI_CACHE"] = scratch.name
knee, coarse = example_knee(), ViewSettings(pixels=32, windows=2)
[first], [again] = prepare(knee, coarse), prepare(knee, coarse)
[finer] = prepare(knee, ViewSettings(pixels=64, windows=2))
assert first == again and first.digest != finer.digest
assert match([knee.name], [first]) == {knee.name: first}
assert StoredViews({"real": first.digest})["real"].pixels.shape[1:] == (3, 32, 32)
first.side, first.roles, first.scanner
