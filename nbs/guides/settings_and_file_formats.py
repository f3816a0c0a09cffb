# %% [markdown]
# # Settings and file formats
#
# ## Recipes
#
# A recipe is a named section of settings, and lists only what differs from the defaults. Three sources are laid over each other: the built-in recipes, your
# `--settings FILE`, and `--set recipe.key=value`. Lists have commas, and an optional value is left empty or set to `auto`.
#
# ```ini
# [patient]
# extends = events
# link.max_gap = 1
# ```
#
# ```python
# cellmri.link("dish.csv", settings="mine.ini", recipe="patient", overrides=["patient.link.time_limit_s=60"])
# ```
#
# ```sh
# cellmri cells link dish.csv --out dish.geff --settings mine.ini --recipe patient --set patient.link.time_limit_s=60
# ```
#
# An unknown key is an error that suggests the nearest. A run stores its recipe in full, as `RUN/settings.ini`, so it means the same when the defaults change.
# The built-in recipes are:

# %%
#| code-fold: true
from importlib.resources import files

print(files("cellmri").joinpath("settings.ini").read_text(encoding="utf-8"))

# %% [markdown]
# ## Every setting
#
# These are the values of the default recipes, `events` and then `knee`, by the group before the dot. Each group is explained in the
# notebook of its module, where it is defined.

# %%
#| code-fold: true
from dataclasses import fields, is_dataclass

import pandas as pd
from IPython.display import HTML

from cellmri.base.settings import flatten
from cellmri.cells.recipes import cell_recipe
from cellmri.knee.recipes import knee_recipe


def listed(recipe):
    parts = {field.name: getattr(recipe, field.name) for field in fields(recipe)}
    groups = {name: (type(part), flatten(part)) for name, part in parts.items() if is_dataclass(part)}
    top = {"": (type(recipe), {name: value for name, value in parts.items() if name not in groups})}
    rows = [
        (
            name,
            kind.__module__.removeprefix("cellmri."),
            "; ".join(f"{key} = {text(value)}" for key, value in values.items()),
        )
        for name, (kind, values) in (top | groups).items()
    ]
    assert sum(len(values) for _, values in (top | groups).values()) == len(flatten(recipe))
    table = (
        pd.DataFrame(rows, columns=["group", "module", "settings"])
        .style.hide()
        .format(escape="html")
        .set_uuid(type(recipe).__name__)
    )
    return HTML(
        table.set_table_styles([{"selector": "td, th", "props": "text-align: left; vertical-align: top"}]).to_html()
    )


def text(value):
    return (
        ", ".join(map(str, value)) if isinstance(value, tuple) else "auto" if value is None else str(value)
    ) or "(empty)"


listed(cell_recipe())

# %%
#| code-fold: true
listed(knee_recipe())

# %% [markdown]
# ## Environment
#
# | Variable | Names | By default |
# |---|---|---|
# | `CELLMRI_DATA` | A folder that already holds the public data sets | They are downloaded to your cache folder |
# | `CELLMRI_CACHE` | Prepared knee views and features, the hashes of your data, and the receipts of what cellmri wrote | Your cache folder |
# | `CELLMRI_KEY` | The secret file behind [patients' pseudonyms](inside_a_hospital.ipynb) | `cellmri/key` in your configuration folder |
# | `CELLMRI_LEDGER` | The [ledger](did_my_change_help.ipynb) of experiments | Your data folder |
# | `CELLMRI_CODE` | The store of [your own functions](your_own_idea.ipynb) | Your data folder |
# | `CELLMRI_HALF` | Whether a CPU uses [bfloat16](clusters.ipynb): `1` for every prediction, `0` never | Only for frozen knee features, if it has bfloat16 |
# | `CELLMRI_PROGRESS` | Seconds between lines of progress in a log or notebook; 0 for none | 30 |
# | `OMP_NUM_THREADS` | How many cores to use | All |
#
# ## Tables
#
# One reader takes every table: CSV (gzipped too), TSV, an `.xlsx` file, or in Python a DataFrame. Ids stay text, so `007` and long UIDs are kept.
#
# | Makes no difference | Stops with a message |
# |---|---|
# | Semicolons or tabs; decimal commas | `1,234` where it may be thousands; both decimal marks in one column |
# | A byte-order mark; Windows line ends | Text that is not UTF-8, until you give `--encoding` |
# | Letter case, stray spaces, `_` or a curly apostrophe in a header | A column that is missing, or there twice |
# | A title above the header; blank rows; a saved index | Values in a column with no name |
# | Labels as 1 and 0, `Y` and `N`, or `positive` and `negative` | Two sheets with the same columns, until you give `--sheet` |
# | A case's id in another column than the first | A column that looks like a z, patient or site under an unknown name |
# | Columns that cellmri has no use for | Cells of several wells, positions or videos in one table, unless `--column video=none` |
#
# In the tables that we write, text that a spreadsheet would run as a formula stands behind an apostrophe, which the reader takes off again.
#
# ### Column names
#
# | Role | Found as |
# |---|---|
# | `t` | `t`, `frame`, `timepoint`, `time`. It counts frames, so `Time (s)` is not taken for it. |
# | `z`, `y`, `x` | `z`, `POSITION_Z`, `centroid-0`, `axis-1`, `Slice`. A unit in the name counts: `z_um`, `Z (µm)`, `x_px`. |
# | `id`, `parent` | `node_id`, `spot_id`; `parent_id`, `mother` |
# | `study` | The first column; or `StudyInstanceUID`, `study`, `exam_id`, `case`, `id` |
# | `patient` | `PatientID`, `MRN`, `subject`, `participant_id` |
# | `site` | `site`, `hospital`, `InstitutionName`, `centre` |
#
# Every command that reads a table takes these options, each as often as you need:
#
# | Option | Says |
# |---|---|
# | `--column z=Depth` | This column has that role. `--column z=none`: no column has. |
# | `--sheet 2024` | The sheet, by name or by number from 1. Without it the first is read, and the others are named. |
# | `--encoding cp1252` | The encoding of your tables, by [Python's name](https://docs.python.org/3/library/codecs.html#standard-encodings) for it |
# | `--sheet reads.xlsx=2`, `--encoding reports.csv=utf-16` | The same, for one file |
#
# In Python, they hold for a block:

# %%
from pathlib import Path

import cellmri
from cellmri.base.columns import reading

rows = [f"{t};{depth};10,5;{10 + t}" for t in range(4) for depth in (5, 60)]
Path("spots.csv").write_text("\n".join(["Frame;Profondeur;Y (µm);X (µm)", *rows]), encoding="cp1252")
with reading(columns={"z": "Profondeur"}, encoding="cp1252"):
    tracks = cellmri.link("spots.csv")
assert set(tracks.to_frame()["z"]) == {5, 60}
tracks.to_frame()[["id", "t", "z", "y", "x", "parent"]].head(4)

# %% [markdown]
# ## Replacing files
#
# Commands and functions replace only what cellmri wrote and nobody has changed since. Anything else at an output's path is refused before the work starts.
#
# | At the output's path | By default | With `--overwrite` or `overwrite=True` |
# |---|---|---|
# | An earlier result, untouched | replaced | replaced |
# | A result that you edited, or any other file or folder | refused | replaced |
# | An unfinished run with other settings or data | refused | started afresh |
# | An input, a folder that holds one, or a file of an input folder | refused | refused |
# | A finished run, a folder that holds one, or a path inside one | refused | refused |
#
# A result is recognised by a receipt in `CELLMRI_CACHE`, which holds hashes of its path and contents. One that was moved or copied, or whose receipt is
# gone, counts as yours.
#
# ## Cells
#
# | Thing | Format |
# |---|---|
# | Movie | A Zarr store, a TIFF, a folder of frames, or [another format](other_tools.ipynb). A folder of Zarr stores is many movies. |
# | Lineage table | `id,t,z,y,x,parent`. No parent is -1 or empty, and `z` is optional. We add `unit`, and each node's and link's status and confidence. |
# | GEFF | Written in µm, with named axes. Read with whatever scale and units it states. |
# | Detections | `t,z,y,x` and an optional `score`, or label images |
# | Submission | `id,dataset,row_type,node_id,t,z,y,x,source_id,target_id`, in whole voxels |
# | Data for `oof` | For each video, a movie or `NAME.detections.csv`, and `NAME.geff`, `NAME.truth.csv` or `NAME.mastodon` |
# | `groups.csv` | `video,embryo`. Without it, the embryo is the name up to the first underscore. |
#
# Frames count from 0. Coordinates are µm. `--voxel Z Y X` overrides a movie's own voxel size, and scales a lineage or detections only if the file has no
# unit or scale of its own. [Other tools' formats](other_tools.ipynb) have a page of their own.
#
# ## Knees
#
# | Thing | Format |
# |---|---|
# | Data for `oof` | The competition's folder, or [any tree of DICOM with one table](own_knee_studies.ipynb) |
# | Predictions, labels | An id, then a column for each finding |
# | `knee inspect --table` | A row for each stack: `study,series,plane,slices,side,role,problem,...` |
# | `knee read --out` | A row for each study and finding: `study,finding,state,probability,evidence` |
# | `--findings` | [Your own findings](reports_to_targets.ipynb), as YAML |
#
# ## A run folder
#
# | In it | Holds |
# |---|---|
# | `run.json`, `settings.ini`, `folds.csv` | What made it: hashes of the data, the whole recipe, and the split |
# | `fold_K/`, `final/` | The executed notebook and the model, with its weights in `ep_NNNN/` |
# | `oof/` | The held-out predictions, and what their models have seen |
# | `seeds/N/` | With `--seeds`, the same run under further seeds. Each is a run of its own. |
# | `code/` | Your own functions, if the recipe names any |
# | `report.ipynb`, `report.html` | The report |
#
# The same command resumes an unfinished run, and refuses other settings or other data. Data is hashed in full once; after that, only files whose size,
# times or inode have changed are read again. A finished run never changes. Weights are
# safetensors and the rest is JSON, CSV, Parquet or Zarr, so nothing is ever unpickled. Each record names its format and version, and one
# from a newer release is refused. Inputs have [size limits](../base/01_limits.ipynb), well above real use.
