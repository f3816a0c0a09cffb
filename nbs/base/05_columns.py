# %% [markdown]
# # What a column is called
#
# Depth is `z` to us, `POSITION_Z` to TrackMate, `Slice` to Fiji, `centroid-0` to scikit-image and `Z (µm)` to a colleague. A patient is a `PatientID`, an
# `MRN` or a `subject`. A reader that knows one spelling does harm precisely where the column is optional: without `z` the movie is silently flat, and without
# `patient` two knees of one person count as independent.
#
# So all tables share one vocabulary of *roles*. A column is found by any usual name, the user can name any other, and one that merely looks the part
# stops the work until the user has said what it is.

# %%
#| default_exp base.columns

# %%
#| exporti
import json
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from cellmri.base.errors import InputError, did_you_mean, first_few, warn
from cellmri.base.workers import variable, variables

if TYPE_CHECKING:
    import pandas as pd

# %% [markdown]
# ## The vocabulary
#
# A name is first cut into lower-case words, at punctuation and at capitals, and a unit is taken off its end. Each role then has a list of patterns, the surest
# first, which are matched against the words run together. `id` and `parent` are those of a lineage's nodes, and `study` is the id of any case that is scored.

# %%
#| exporti
_KEY = "(id|uid|no|nr|num|number|code|key)"
_PLACE = "(pos|position|coord|coordinate|centroid|center|centre|location|loc|spot|centerofmass|locationcenter)"
ROLES: dict[str, tuple[str, ...]] = {
    "t": ("t", f"frame(index|idx|{_KEY})?|spotframe|tindex", "time(point|step|frame|index)|tp", "time"),
    "z": ("z", f"{_PLACE}z|z{_PLACE}|cz", f"z?(slice|plane)(index|idx|{_KEY})?|zindex"),
    "y": ("y", f"{_PLACE}y|y{_PLACE}|cy"),
    "x": ("x", f"{_PLACE}x|x{_PLACE}|cx"),
    "id": ("id", "(node|spot|detection|object|cell)id"),
    "parent": ("parent", "(parent|mother|predecessor)(node|spot|cell)?(id)?"),
    "study": ("studyinstanceuid", f"study{_KEY}?", f"(exam|examination|case|scan|image){_KEY}|exam|case", "id|uid"),
    "patient": (
        "patient",
        f"(patient|pat|pt|subject|subj|participant|person|paciente){_KEY}|patientenid|pid|mrn|medicalrecord{_KEY}",
        f"subject|participant|person|paciente|(patient|anon|anonymi[sz]ed|pseudo)(mrn|patient{_KEY}?)",
    ),
    "site": ("site", f"(site|hospital|institution|cent(er|re)|clinic|facility)(name|{_KEY})?"),
}
_LENGTHS = {"um": "µm", "μm": "µm", "micron": "µm", "microns": "µm", "nm": "nm", "mm": "mm"}
_UNITS = _LENGTHS | dict.fromkeys(("px", "pix", "pixel", "pixels", "vox", "voxel", "voxels"), "px")


def _words(name: str) -> list[str]:
    plain = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", name).replace("#", " no "))
    return re.findall(r"[^\W_]+", plain.casefold())


def _stem_and_unit(name: str) -> tuple[str, str | None]:
    *words, last = _words(name) or [""]
    if words and (last in _UNITS or [*words, last] == ["t", "frame"] or last == "frames"):
        return "".join(words), _UNITS.get(last)
    return "".join(words) + last, None


def unit_of(name: str) -> str | None:
    """The unit that a coordinate's name states: `µm`, `nm`, `mm` or `px`. A slice's number counts voxels."""
    stem, unit = _stem_and_unit(name)
    return unit or ("px" if re.fullmatch(ROLES["z"][-1], stem) else None)


def role_of(name: str) -> str | None:
    """The role that this name usually has, by itself."""
    stem = _stem_and_unit(name)[0]
    return next((role for role, patterns in ROLES.items() if re.fullmatch("|".join(patterns), stem)), None)


# %%
for name in ("POSITION_X", "Z (µm)", "z_px", "Slice", "frame", "PatientID", "MRN", "InstitutionName", "z_score"):
    print(f"{name:16} {role_of(name) or '-':8} {unit_of(name) or ''}")
assert (role_of("Z (µm)"), unit_of("Z (µm)"), role_of("z_score")) == ("z", "µm", None)

# %% [markdown]
# ## The user's word
#
# `--column`, `--sheet` and `--encoding` concern every table that a command reads, however deep the call. So they are not passed along, but hold for a
# block. They travel as one of the `CELLMRI_` variables, which reach a fold's kernel and a cluster's worker too. A column that no table turned out to have
# is probably misspelt.

# %%
#| exporti
_used: ContextVar[set[str]] = ContextVar("columns used")


def choices() -> dict[str, Any]:
    """What `reading` was told: `columns` by role, and `sheet` and `encoding` by file name, where "" is any file."""
    told: dict[str, Any] = json.loads(variables().get("CELLMRI_TABLES") or "{}")
    return {"columns": {}, "sheet": {}, "encoding": {}} | told


# %%
#| export
@contextmanager
def reading(
    columns: Mapping[str, str] | None = None,
    sheet: str | Mapping[str, str] | None = None,
    encoding: str | Mapping[str, str] | None = None,
) -> Iterator[None]:
    """How to read your tables, for the length of a block. `sheet` and `encoding` may be given by file name.

    `columns` maps a role, such as `z` or `patient`, to a column's name, or to "none" if no column has that role.
    """
    for role in set(columns or {}) - {*ROLES, "video"}:
        raise InputError(f"--column {role}=...: there is no role '{role}'. {did_you_mean(role, ROLES)}")
    told, used = choices(), _used.get(set())
    for key, given in {"columns": columns, "sheet": sheet, "encoding": encoding}.items():
        told[key] |= {"": given} if isinstance(given, str) else given or {}
    token = _used.set(used)
    try:
        with variable("CELLMRI_TABLES", json.dumps(told)):
            yield
    finally:
        _used.reset(token)
    for role, name in (columns or {}).items():
        if role not in used and name.lower() != "none":
            warn(f"--column {role}={name} had no effect: no table that was read for its {role} has that column.")


# %% [markdown]
# ## From a header to the roles
#
# The user's word comes first, and then the surest pattern. Of two that are equally sure, such as `x_px` and `x_um`, the physical one is taken. Other ties
# are not broken.
#
# Numbered axes (`centroid-0`, napari's `axis-0`) end in y and x. Before those comes z, if another column holds the time or there are four.


# %%
#| exporti
def _numbered_axes(names: Sequence[str]) -> dict[str, str]:
    for prefix in ("centroid", "axis"):
        axes = sorted(name for name in names if re.fullmatch(rf"{prefix}\d", _stem_and_unit(name)[0]))
        timed = any(role_of(name) == "t" for name in names)
        if 2 <= len(axes) <= 4:
            roles = "tyx" if len(axes) == 3 and prefix == "axis" and not timed else "tzyx"[-len(axes) :]
            return dict(zip(roles, axes, strict=True))
    return {}


def _candidates(names: Sequence[str], role: str) -> list[str]:
    for pattern in ROLES[role]:
        if found := [name for name in names if re.fullmatch(pattern, _stem_and_unit(name)[0])]:
            bare = [name for name in found if name.casefold() == role]
            return bare or [name for name in found if unit_of(name) in _LENGTHS.values()] or found
    return [name for name in [_numbered_axes(names).get(role)] if name]


def match_roles(names: Sequence[str], roles: Iterable[str]) -> dict[str, list[str]]:
    """The columns that could have each role. One that the user has named has no other."""
    told = choices()["columns"]
    named = {role: [name for name in names if _words(name) == _words(given)] for role, given in told.items()}
    free = [name for name in names if not any(name in taken for taken in named.values())]
    _used.get(set()).update(role for role in roles if named.get(role))
    return {
        role: [] if told.get(role, "").lower() == "none" else named.get(role) or _candidates(free, role)
        for role in roles
    }


# %%
assert match_roles(["label", "frame", "centroid-0", "centroid-1", "centroid-2"], "tzyx") == {
    "t": ["frame"],
    "z": ["centroid-0"],
    "y": ["centroid-1"],
    "x": ["centroid-2"],
}
with reading({"t": "Slice"}):  # In Fiji's results for a flat movie, that is the time.
    assert match_roles(["X", "Y", "Slice"], "tz") == {"t": ["Slice"], "z": []}

# %% [markdown]
# ## Columns that look the part
#
# No list of names is complete. So when a role stays empty, we look for a column that has one of its telling words, is not plainly a property such as
# `patient_age` or `z_score`, and holds values that would matter: a `z` that is the same in every row changes nothing, and nor does a patient who never returns.

# %%
#| exporti
_TELLING = {
    "t": r"t|time\w*|frames?|slice|sec|seconds|min|minutes",
    "z": r"z\d?|z(?:pos|coord|level|stack|loc|val|um|px)\w*|depth|slices?|planes?|layer|section",
    "y": r"y\w?|row",
    "x": r"x\w?|col|column",
    "id": r"id|label|index",
    "parent": r"parent|mother",
    "study": r"id|uid|accession",
    "patient": r"pa[tcz]ient\w*|subj\w*|participant\w*|pat|mrn|nhs|donor|individual|hasta|pseudonym|ssn",
    "site": r"hospital\w*|institut\w*",
}
_PROPERTIES = {"score", "size", "sigma", "radius", "std", "error", "parent", "age", "sex", "gender", "weight", "height"}
_PROPERTIES |= {"bmi", "birth", "dob", "position", "side", "history", "type", "class", "status", "comments", "outcome"}


def lookalikes(names: Iterable[str], role: str) -> list[str]:
    properties = _PROPERTIES - {role, "position"} if role in ("t", "z", "y", "x", "parent") else _PROPERTIES
    return [
        name
        for name in names
        if any(re.fullmatch(_TELLING[role], word) for word in _words(name)) and not properties & set(_words(name))
    ]


def _matters(cells: "pd.Series[str]", role: str) -> bool:
    kinds = cells[cells != ""].nunique()
    if role == "z":
        return bool(kinds > 1 and cells.str.fullmatch(r"[-+−0-9.,eE]*").all())
    return role in ("patient", "site") and 2 < kinds < (cells != "").sum()


def find_column(table: "pd.DataFrame", role: str, others: Iterable[str] = ()) -> str | None:
    """The column of a table that has this role, if any has. `others` are columns that are known to be something else."""
    names, source = [name for name in table if name not in set(others)], table.attrs.get("path", "The table")
    found = match_roles(names, [role])[role]
    if len(found) > 1 and any(not table[name].equals(table[found[0]]) for name in found):
        raise InputError(f"{source}: {first_few(found)} could each be its {role}. Choose with --column {role}=NAME.")
    told = choices()["columns"]
    if found or told.get(role, "").lower() == "none":
        return found[0] if found else None
    for name in lookalikes(names, role):
        if _words(name) not in map(_words, told.values()) and _matters(table[name].astype(str), role):
            raise InputError(
                f"{source}: the column '{name}' looks like its {role}. If it is, add --column '{role}={name}'. "
                f"If not, add --column {role}=none."
            )
    return None


# %% [markdown]
# ## Several movies in one table
#
# A screen's cells are often exported as one table, with a column for the well or the stage position. Read as one movie, they would be linked from well to
# well. The sign is a column with such a name whose values share frames.

# %%
#| exporti
_VIDEO = (
    f"(video|movie|dataset|position|stageposition|pos|well|fov|field|scene|series|embryo|sample)(name|index|{_KEY})?"
)


def refuse_pooled_videos(table: "pd.DataFrame", others: Iterable[str] = ()) -> None:
    """For a table with a column `t`. `others` are the columns that its reader makes use of."""
    for name in [] if choices()["columns"].get("video", "").lower() == "none" else table.columns.difference([*others]):
        if re.fullmatch(_VIDEO, "".join(_words(name)).removeprefix("metadata")):
            videos = table[table[name] != ""].groupby("t")[name]
            if videos.nunique().max() > 1 and table[name].nunique() <= len(table) / 4:
                raise InputError(
                    f"{table.attrs['path']} seems to hold several movies: its '{name}' is {first_few(table[name].unique())}. "
                    "Save a table for each. If they are one movie, add --column video=none."
                )


# %% [markdown]
# ## The id of a case
#
# It is the first column, by convention. But a spreadsheet may begin with a row count, a patient or the report itself, and then a column with one of the
# usual names is taken.


# %%
#| exporti
def id_column(table: "pd.DataFrame") -> str:
    """The column that names each row's study, or other case."""
    first, found = str(table.columns[0]), match_roles(list(table.columns), ["study"])["study"]
    cells = table[first].astype(str)
    counts = cells.tolist() in ([str(row + start) for row in range(len(cells))] for start in (0, 1))
    plausible = (
        cells.is_unique and cells.str.fullmatch(r"\S+").all() and not cells.str.fullmatch(r"-?\d*[.,]\d+|[01]").all()
    )
    usual = role_of(first) in ("id", "study")
    if "study" not in choices()["columns"] and (usual or (plausible and not counts and not role_of(first))):
        return first
    return found[0] if found else first


# %%
import pandas as pd

reads = pd.DataFrame(
    {"No.": ["1", "2", "3"], "MRN": ["77", "77", "52"], "Study UID": ["a", "b", "c"], "ACL": ["Y", "N", "N"]}
)
assert (id_column(reads), find_column(reads, "patient"), find_column(reads, "site")) == ("Study UID", "MRN", None)
reads
