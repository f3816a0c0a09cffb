# %% [markdown]
# # Tables, as a notebook holds them
#
# The short API takes a path, a DataFrame, a Series or an array wherever it takes a table. This notebook turns each into predictions or a reference, and finds
# the sides of a comparison in runs with several seeds, banks and sweeps.

# %%
#| default_exp app.arguments

# %%
#| exporti
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cellmri.base.errors import InputError
from cellmri.base.files import read_record
from cellmri.evidence.bank import read_bank
from cellmri.evidence.predictions import Predictions, read_predictions
from cellmri.evidence.reference import Reference, read_reference
from cellmri.evidence.seeds import seed_runs

Table: TypeAlias = str | Path | pd.DataFrame | pd.Series | NDArray[Any] | Predictions | Reference
Tables: TypeAlias = Table | Sequence[Table] | Mapping[str, Table | Sequence[Table]]

# %% [markdown]
# ## One table
#
# A DataFrame is read just as a CSV file is, with its ids in its index or in a column. An array has no ids at all, so it is the one thing that is matched by
# position, and only with another array or a Series of labels.


# %%
#| exporti
def _as_frame(table: object, what: str) -> str | Path | pd.DataFrame:
    if isinstance(table, np.ndarray) and table.ndim in (1, 2):
        table = pd.DataFrame(table).rename(columns=lambda at: f"finding {at + 1}")
    if isinstance(table, pd.Series):
        table = table.to_frame(table.name or "finding")
    if isinstance(table, str | Path | pd.DataFrame):
        return table
    raise InputError(
        f"{what} must be a path, a DataFrame, a Series or an array of cases by findings, not {type(table).__name__}."
    )


def as_reference(truth: Table, kind: str | None, **reading: Any) -> Reference:
    """Labels in any form. Other keywords go to `read_reference`."""
    return truth if isinstance(truth, Reference) else read_reference(_as_frame(truth, "The truth"), kind, **reading)


def as_predictions(
    table: Table, name: str, truth: Table | None, reference: Reference | None, held_out: bool
) -> Predictions:
    """Predictions in any form. `name` is for those that have none."""
    if isinstance(table, np.ndarray):
        if not isinstance(truth, np.ndarray | pd.Series) or table.shape != truth.shape:
            raise InputError(
                f"{name} is an array of shape {table.shape}, with no ids. Give the truth as an array of that shape, or both as DataFrames."
            )
        table = pd.Series(table, truth.index) if isinstance(truth, pd.Series) else table
    if isinstance(table, pd.Series) and reference and reference.labels.shape[1] == 1:
        table = table.rename(reference.labels.columns[0])
    if not isinstance(table, Predictions):
        source = _as_frame(table, name)
        table = read_predictions(source, name=name) if isinstance(source, pd.DataFrame) else read_predictions(source)
    return table.declared() if held_out else table


# %%
labels, scores = np.array([1, 1, 0, 0]), np.array([0.9, 0.4, 0.6, 0.1])
reference = as_reference(labels, "expert")
assert as_predictions(scores, "mine", labels, reference, True).grade.level == "declared"
reference.labels.join(as_predictions(scores, "mine", labels, reference, True).values, rsuffix=", predicted")

# %% [markdown]
# ## The sides of a comparison
#
# A side is a name and its seeds. A run brings its [further seeds](../evidence/15_seeds.ipynb). A bank stands for all its members, and if a sweep made it,
# the runs that differ only in their seed are one side. A list of candidates is a list of sides, unless the baseline is a list too: then both are seeds.

# %%
#| exporti
Side = tuple[str, list[Any]]


def is_bank(given: object) -> bool:
    return isinstance(given, str | Path) and Path(given, "bank.json").is_file()


def _in_bank(bank: Path) -> list[Side]:
    runs = read_record(bank / "sweep.json", "sweep")["runs"] if (bank / "sweep.json").is_file() else {}
    arms: dict[str, list[Any]] = {}
    for name, row in runs.items():
        arms.setdefault(row["arm"], []).append(bank / "runs" / name)
    return [*arms.items(), *((one.name, [one.predictions]) for one in read_bank(bank) if one.name not in runs)]


def _side(given: object, name: str) -> Side:
    if isinstance(given, str | Path):
        return name, list(seed_runs(given))
    seeds = list(given) if isinstance(given, list | tuple) and len(given) else [given]
    return name or (given.name if isinstance(given, Predictions) else ""), seeds


def _short_names(paths: set[Path]) -> dict[Path, str]:
    """The last part of each path, or as many as tell them apart. A report shows these, and no local folder."""
    parts = {path: path.resolve().parts for path in paths}
    depth = next(
        depth for depth in count(1) if len({one[-depth:] for one in parts.values()}) == len(set(parts.values()))
    )
    return {path: "/".join(one[-depth:]) for path, one in parts.items()}


def sides_of(a: Tables, b: Tables | None) -> list[Side]:
    """The baseline's side and each candidate's. Sides with no name are numbered."""
    sides: list[Side] = []
    for given in (a, b):
        several = given if isinstance(given, list | tuple) and not isinstance(a, list | tuple) else [given]
        for name, one in given.items() if isinstance(given, Mapping) else (("", one) for one in several):
            sides += [] if one is None else _in_bank(Path(str(one))) if is_bank(one) else [_side(one, name)]
    files = _short_names({seeds[0] for name, seeds in sides if not name and isinstance(seeds[0], Path)})
    return [
        (name or (files[seeds[0]] if isinstance(seeds[0], Path) else f"table {at + 1}"), seeds)
        for at, (name, seeds) in enumerate(sides)
    ]


def read_sides(
    sides: Sequence[Side], truth: Table | None, reference: Reference, held_out: bool
) -> list[list[Predictions]]:
    return [
        [replace(as_predictions(one, name, truth, reference, held_out), name=name) for one in seeds]
        for name, seeds in sides
    ]


# %%
def shape(*given):
    return {name: len(seeds) for name, seeds in sides_of(*given)}


assert shape(scores, [scores, scores]) == {"table 1": 1, "table 2": 1, "table 3": 1}
assert shape([scores] * 3, [scores] * 2) == {"table 1": 3, "table 2": 2}
shape(scores, {"wider": scores, "deeper": [scores] * 3})
