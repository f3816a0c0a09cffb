# %% [markdown]
# # One reader for every table
#
# Tables reach us through spreadsheets, in every locale. They have semicolons and decimal commas, a title above the header,
# blank rows, or the index that pandas saved. And a reader that guesses types turns the id `007` into 7, and a long UID into a float.
#
# So there is one reader. It returns text, and converts a column to numbers only when asked. Rows keep the number that a spreadsheet
# would show, so that any later message can point at one.

# %%
#| default_exp base.tables

# %%
#| exporti
import csv
import gzip
import re
import unicodedata
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterable, Sequence
from io import BytesIO
from itertools import islice
from pathlib import Path
from xml.etree.ElementTree import ParseError

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from cellmri.base.columns import ROLES, choices, find_column, lookalikes, match_roles, refuse_pooled_videos, unit_of
from cellmri.base.errors import InputError, did_you_mean, first_few, warn
from cellmri.base.files import atomic, is_ours, run_above
from cellmri.base.limits import TABLE_BYTES

_TOP = 50  # Rows in which we look for the separator and the header.
_NUMBER = r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?"

# %% [markdown]
# ## The sheet and the encoding
#
# A workbook's first sheet is read, unless the user names another. If a second one has the same columns it holds more cases, and we stop rather than lose
# them. Any other is mentioned. Text is UTF-8 unless the user says otherwise: a detector that guesses code pages turns some reports into nonsense, and
# nobody notices. An encoding that was given for all tables does not apply to our own.


# %%
#| exporti
def _encoding(path: Path) -> str:
    told = choices()["encoding"]
    if path.name not in told and told.get("") and not (run_above(path) or is_ours(path) or _in_bank(path)):
        return str(told[""])
    return str(told.get(path.name, "utf-8-sig"))


def _in_bank(path: Path) -> bool:
    return path.with_name("member.json").exists()


def _cells_on_top(sheet: pd.DataFrame) -> set[str]:
    """The words of a sheet's fullest early row, which is its header."""
    top = sheet.head(10).fillna("")
    return set(map(name_key, top.loc[(top != "").sum(axis=1).idxmax()])) - {""}


def _read_sheet(path: Path, rows: int | None) -> pd.DataFrame:
    told, options = choices()["sheet"], {"header": None, "dtype": str, "keep_default_na": False}
    with pd.ExcelFile(path, engine="openpyxl") as book:
        names, chosen = [sheet.title for sheet in book.book.worksheets], told.get(path.name, told.get(""))
        if chosen in names or (chosen and chosen.isdecimal() and 1 <= int(chosen) <= len(names)):
            return pd.read_excel(book, chosen if chosen in names else int(chosen) - 1, nrows=rows, **options)
        if chosen:
            raise InputError(f"{path} has no sheet '{chosen}'. {did_you_mean(chosen, names)}")
        shown = [sheet.title for sheet in book.book.worksheets if sheet.sheet_state == "visible"]
        tops = {name: pd.read_excel(book, name, nrows=_TOP, **options) for name in shown[1:] and shown}
        first, *others = [name for name, top in tops.items() if not top.empty] or shown or names
        if any(len(_cells_on_top(tops[first]) & _cells_on_top(tops[name])) > 1 for name in others):
            raise InputError(f"{path} has tables on the sheets {first_few([first, *others])}. Choose one with --sheet.")
        if others:
            warn(f"{path}: the sheet '{first}' is read, and not {first_few(others)}. Choose with --sheet.")
        return pd.read_excel(book, first, nrows=rows, **options)


# %% [markdown]
# ## From a file to a grid of text
#
# The separator is the one that splits the first rows most consistently into the most cells. The header has the casting vote,
# which matters where every number holds a decimal comma.


# %%
#| exporti
def _first_rows(path: Path, separator: str, encoding: str) -> list[list[str]]:
    csv.field_size_limit(2**31 - 1)  # A report can be longer than the default, 128 kB.
    with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rt", encoding=encoding, newline="") as file:
        return list(islice(csv.reader(file, delimiter=separator, skipinitialspace=True), _TOP))


def _consistency(rows: list[list[str]]) -> tuple[int, int]:
    """How many rows share the commonest width above one, and that width."""
    widths = Counter(len(row) for row in rows if len(row) > 1)
    return max(((count, width) for width, count in widths.items()), default=(0, 1))


def _parse(path: Path, rows: int | None) -> tuple[pd.DataFrame, str]:
    if path.suffix.lower() == ".xlsx":
        return _read_sheet(path, rows), ""
    encoding = _encoding(path)
    samples = {separator: _first_rows(path, separator, encoding) for separator in "\t;,"}
    separator = max(samples, key=lambda candidate: _consistency(samples[candidate]))
    width = max(map(len, samples[separator]), default=0) or 1
    options = {"dtype": str, "keep_default_na": False, "skip_blank_lines": False, "skipinitialspace": True}
    return pd.read_csv(path, sep=separator, names=range(width), encoding=encoding, nrows=rows, **options), separator


def _tidy(cells: pd.Series) -> pd.Series:
    cells = cells.str.strip().str.replace("\r\n", "\n")
    return cells.str.replace(r"^'('*[-+=@])", r"\1", regex=True) if cells.str.startswith("'").any() else cells


def _read_grid(path: Path, rows: int | None = None) -> tuple[pd.DataFrame, str]:
    """Every row that is not blank, as text under its number in a spreadsheet; and the separator."""
    try:
        grid, separator = _parse(path, rows)
    except InputError:
        raise
    except UnicodeError:
        raise InputError(
            f"{path} is not {_encoding(path).upper().removesuffix('-SIG')} text. Save it as 'CSV UTF-8' or as .xlsx, or give its "
            f"encoding, such as --encoding cp1252 or --encoding utf-16 (for this file alone: --encoding {path.name}=cp1252)."
        ) from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror or error}. Check the path.") from None
    except (
        ValueError,
        KeyError,
        RuntimeError,
        EOFError,
        csv.Error,
        zipfile.BadZipFile,
        zlib.error,
        ParseError,
    ) as error:
        raise InputError(
            f"{path} is not a well-formed table: {str(error).strip()}. Repair or export it again."
        ) from None
    grid = grid.fillna("").astype(str).apply(_tidy)
    grid = grid.set_axis(grid.index + 1)[(grid != "").any(axis=1).to_numpy()]
    if grid.empty:
        raise InputError(f"{path} is empty. It needs at least a header row.")
    return grid, separator


# %% [markdown]
# ## Finding the header
#
# Column names are compared without regard to case, spacing or the shape of an apostrophe. The header is the first row that holds the
# required names or, failing that, the first that is mostly filled: a title is one or two cells in a wide table. In a narrow table, a title with a comma in it
# is mostly filled too, so such a row yields to a full row of words that stands directly over numbers.


# %%
#| exporti
def name_key(name: str) -> str:
    """What two spellings of one column name have in common."""
    plain = unicodedata.normalize("NFKC", re.sub("[’‘ʼ´`′]", "'", name))
    return " ".join(re.sub("[_\ufeff\u200b]", " ", plain).casefold().split())


def has_columns(path: Path, names: Iterable[str]) -> bool:
    """Whether a table's header holds these names. Only its top is read."""
    wanted = set(map(name_key, names))
    return any(wanted <= set(map(name_key, row)) for row in _read_grid(path, _TOP)[0].to_numpy())


def _look_numeric(cells: pd.Series) -> pd.Series:
    return cells.str.replace(",", ".").str.fullmatch(_NUMBER)


def _roles_among(cells: list[str], asked: Sequence[str]) -> set[str]:
    names = [cell for cell in cells if len(cell) < 100]
    return {role for role, found in match_roles(names, [name for name in asked if name in ROLES]).items() if found}


def _header_row(top: pd.DataFrame, required: Sequence[str]) -> int:
    wanted = {name_key(name) for name in required}
    for number, row in top.iterrows() if wanted else ():
        if wanted <= {name_key(cell) for cell in row} | _roles_among(row.tolist(), required):
            return int(number)
    top = top.loc[:, (top != "").any()]
    filled = (top != "").sum(axis=1)
    full = (top.iloc[:, 1:] != "").all(axis=1) & (top.shape[1] > 1)  # A saved index has no name.
    first = int(((filled > filled.max() / 2) | full).idxmax())
    numeric = top.apply(_look_numeric).any(axis=1)
    over_numbers = full & ~numeric.cummax() & numeric.shift(-1, fill_value=False)
    return int(over_numbers.idxmax()) if over_numbers.any() and not full[first] else first


def _is_saved_index(table: pd.DataFrame) -> bool:
    """Whether an unnamed first column merely counts rows, or is a shuffled count that stands before the real ids."""
    first = table.iloc[:, 0]
    if any(first.tolist() == [str(start + row) for row in range(len(first))] for start in (0, 1)):
        return True
    if table.shape[1] < 3 or not first.str.fullmatch("0|[1-9][0-9]*").all():
        return False
    second = table.iloc[:, 1]
    return bool(second.is_unique and second.str.fullmatch(r"\S+").all() and not _look_numeric(second).all())


def _named_columns(table: pd.DataFrame, header: list[str], path: object) -> pd.DataFrame:
    """Drop a saved index and empty columns. Values under no name mean that a row was split in the wrong place."""
    while len(header) > 1 and re.fullmatch(r"|unnamed: 0(\.[0-9]+)?", name_key(header[0])):
        unused = (table.iloc[:, 0] == "").all() or _is_saved_index(table)
        table, header = (table.iloc[:, 1:], header[1:]) if unused else (table, ["index", *header[1:]])
    named = np.array([name != "" for name in header], dtype=bool)
    if (stray := (table.loc[:, ~named] != "").any(axis=1)).any():
        raise InputError(
            f"{path}: row {first_few(table.index[stray])} has values in a column with no name. "
            "Name the column, or quote the cells that hold a separator."
        )
    if repeated := [key for key, count in Counter(name_key(name) for name in header if name).items() if count > 1]:
        raise InputError(f"{path}: the column {first_few(repeated)} appears more than once. Remove or rename one.")
    return table.loc[:, named].set_axis([name for name in header if name], axis=1)


# %% [markdown]
# ## The reader
#
# A caller asks for the columns that it knows. One of the [roles](05_columns.ipynb) is found under any of its names. A DataFrame takes the same road as a file,
# so that both give the same result and the same messages.


# %%
#| exporti
def _frame_as_text(frame: pd.DataFrame) -> pd.DataFrame:
    """Rows are numbered by position, from 0. A named index is a column."""
    frame = frame.reset_index(drop=not any(name and name not in frame for name in frame.index.names))
    text = frame.astype(object).where(frame.notna(), "").astype(str)
    return _named_columns(text.apply(_tidy) if len(text) else text, [str(name).strip() for name in frame], "The table")


def _with_asked_names(table: pd.DataFrame, required: Sequence[str], optional: Sequence[str]) -> pd.DataFrame:
    asked = [*optional, *required]
    spelling = {name_key(name): name for name in asked if name not in ROLES}
    table = table.rename(columns=lambda name: spelling.get(name_key(name), name))
    others, roles = list(spelling.values()), dict[str, str]()
    for role in (role for role in ROLES if role in asked):
        if column := find_column(table, role, [*others, *(name for name in roles if role not in "zyx")]):
            roles[column] = role
    if missing := [name for name in required if name not in (roles.values() if name in ROLES else table)]:
        hints = [f"{role}={[*lookalikes(table.columns, role), 'NAME'][0]}" for role in missing if role in ROLES]
        raise InputError(
            f"{table.attrs['path']} has no column {first_few(missing)}. Its columns are: {first_few(table.columns, 15)}."
            + (f" Name it, as in --column '{hints[0]}'." if hints else "")
        )
    table.attrs["units"] = {role: unit for column, role in roles.items() if role in "zyx" and (unit := unit_of(column))}
    displaced = [name for name in table if name in ROLES and name in asked and name not in roles]
    table = table.drop(columns=displaced).rename(columns=roles)
    if {"t", "y", "x"} <= set(required):
        refuse_pooled_videos(table, asked)
    return table


# %%
#| exporti
def read_table(
    path: str | Path | pd.DataFrame, required: Sequence[str] = (), optional: Sequence[str] = ()
) -> pd.DataFrame:
    """A CSV (gzipped too), `.xlsx` file or DataFrame as stripped text, "" where empty, indexed by row number.

    Columns that match a `required` or `optional` name take that spelling. Others keep their own. `attrs["units"]` has
    the unit of each of z, y and x whose name stated one.
    """
    if isinstance(path, pd.DataFrame):
        table = _frame_as_text(path)
        table.attrs = {"path": "The table", "separator": ""}
    else:
        TABLE_BYTES.check(Path(path).stat().st_size if Path(path).is_file() else 0, path)
        grid, separator = _read_grid(Path(path))
        at = _header_row(grid.head(_TOP), required)
        table = _named_columns(grid.loc[at + 1 :], grid.loc[at].tolist(), path)
        table.attrs = {"path": str(path), "separator": separator}
    return _with_asked_names(table, required, optional)


# %% [markdown]
# ## Numbers, on request
#
# A comma is a decimal mark if the column has no decimal points too. But `1,234` may be a thousand and more. If every comma in a column could be
# read that way, we stop, unless the file has semicolons, which only spreadsheets with decimal commas write.
# Whole numbers never pass through a float, because node ids need all 64 bits.

# %%
#| exporti
_BLANK = ["", "nan", "NaN", "NAN", "NA", "N/A", "n/a", "#N/A", "null", "NULL", "None"]


def refuse_rows(table: pd.DataFrame, column: str, bad: Iterable[bool], expected: str) -> None:
    """Raise if any row is `bad`, naming the file, the count and the first few cells."""
    if (refused := np.asarray(bad, dtype=bool)).any():
        cells = table[column][refused]
        rows = first_few(f"row {number} ({cell!r})" for number, cell in cells.items())
        raise InputError(
            f"{table.attrs.get('path', 'The table')}: '{column}' must be {expected}, "
            f"but {len(cells):,} of its cells are not: {rows}. Correct or remove those rows."
        )


def _with_points(table: pd.DataFrame, column: str) -> pd.Series:
    text = table[column].str.replace("−", "-")
    if not (commas := text.str.contains(",", regex=False)).any():
        return text
    if text.str.contains(".", regex=False).any():
        refuse_rows(table, column, commas, "a number with one kind of decimal mark and no thousands separator")
    if table.attrs.get("separator") != ";" and text[commas].str.fullmatch(r"[-+]?[1-9][0-9]{0,2},[0-9]{3}").all():
        refuse_rows(table, column, commas, "written with a point, since its commas may mark decimals or thousands")
    return text.str.replace(",", ".")


def numbers(table: pd.DataFrame, column: str, blank: bool = False) -> NDArray[np.float64]:
    """A column as finite floats; with `blank`, empty cells are allowed and become NaN."""
    text = _with_points(table, column)
    valid = text.str.fullmatch(_NUMBER)
    values = np.array(pa.array(text.where(valid, "nan"), pa.large_string()).cast(pa.float64()), dtype=np.float64)
    refuse_rows(table, column, ~np.isfinite(values) & (~text.isin(_BLANK) if blank else True), "a finite number")
    return values


def integers(table: pd.DataFrame, column: str, blank: int | None = None) -> NDArray[np.int64]:
    """A column as 64-bit integers; empty cells become `blank` if that is given."""
    text = table[column].str.replace("−", "-").str.replace(r"(\.0*|,0{1,2})$", "", regex=True)
    if blank is not None:
        text = text.mask(text.isin(_BLANK), str(blank))
    refuse_rows(table, column, ~text.str.fullmatch(r"[-+]?[0-9]{1,19}"), "a whole number")
    try:
        return np.asarray(text.to_numpy(dtype=object).astype(np.int64))
    except OverflowError:
        refuse_rows(table, column, [abs(int(cell)) >= 2**63 for cell in text], "a whole number of at most 64 bits")
        raise


# %% [markdown]
# A label is a number from 0 to 1, or one of the words that people use for the two ends.

# %%
#| exporti
_YES = ("true", "yes", "y", "positive", "pos", "present", "ja", "oui", "sí", "si", "wahr", "vrai", "verdadero")
_NO = ("false", "no", "n", "negative", "neg", "absent", "nein", "nee", "non", "falsch", "faux", "falso")
LABEL_WORDS = dict.fromkeys(_YES, "1") | dict.fromkeys(_NO, "0")


def label_values(table: pd.DataFrame, column: str) -> NDArray[np.float64]:
    """A column of labels as floats from 0 to 1, NaN where empty."""
    table = table.assign(**{column: table[column].map(lambda cell: LABEL_WORDS.get(cell.lower(), cell)).astype(str)})
    values = numbers(table, column, blank=True)
    refuse_rows(table, column, (values < 0) | (values > 1), "from 0 to 1, or empty where unknown")
    return values


# %% [markdown]
# Here is most of that trouble in one file.

# %%
from tempfile import TemporaryDirectory

scratch = TemporaryDirectory()
saved = Path(scratch.name) / "reads.csv"
saved.write_text(
    "\ufeffKnee reads;;\r\n\r\n; Study ;BAKER’S\r\n0;007;0,25\r\n;;\r\n1;1.2.840.10;\r\n", encoding="utf-8"
)
reads = read_table(saved, required=["study", "Baker's"])
assert reads["study"].tolist() == ["007", "1.2.840.10"]
assert np.array_equal(numbers(reads, "Baker's", blank=True), [0.25, np.nan], equal_nan=True)
reads

# %% [markdown]
# ## Writing
#
# A spreadsheet runs any cell that starts with `=`, `+`, `-` or `@` as a formula. Text like that is written behind an apostrophe,
# which `read_table` takes off again. A workbook is built in memory, so that a full disk meets one plain write.


# %%
#| exporti
_WORKBOOK = {"in_memory": True, "strings_to_formulas": False, "strings_to_urls": False}


def _as_text(cell: object) -> object:
    risky = isinstance(cell, str) and re.match(r"\s*'*[-+=@]", cell) and not re.fullmatch(_NUMBER, cell)
    return f"'{str(cell).lstrip()}" if risky else cell


def write_table(table: pd.DataFrame, path: str | Path) -> None:
    """Write a CSV (gzipped if the name ends in `.gz`) or `.xlsx` file atomically, without the index."""
    text = [name for name in table if not pd.api.types.is_numeric_dtype(table[name])]
    table = table.copy()
    for name in text:  # A bare carriage return would not be quoted, and would end the row.
        table[name] = (
            table[name].map(_as_text).map(lambda cell: re.sub("\r\n?", "\n", cell) if isinstance(cell, str) else cell)
        )
    table = table.rename(columns=_as_text)
    with atomic(path) as draft:
        if draft.suffix.lower() == ".xlsx":
            # A workbook cannot hold control characters, such as the form feeds of exported reports.
            table = table.replace(r"[\x00-\x08\x0b\x0c\x0e-\x1f]", " ", regex=True)
            table.to_excel(book := BytesIO(), index=False, engine="xlsxwriter", engine_kwargs={"options": _WORKBOOK})
            draft.write_bytes(book.getvalue())
        else:
            table.to_csv(draft, sep="\t" if draft.suffix.lower() == ".tsv" else ",", index=False, lineterminator="\n")


# %%
saved = saved.with_name("evidence.csv")
write_table(pd.DataFrame({"evidence": ["=1+1", "- no tear"], "logit": [-1.5, 2]}), saved)
assert saved.read_text().splitlines()[1] == "'=1+1,-1.5"
assert read_table(saved)["evidence"].tolist() == ["=1+1", "- no tear"]
