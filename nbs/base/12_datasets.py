# %% [markdown]
# # Public data sets
#
# No data is kept in the repository. `data_manifest.yaml` names each set that we use, with its credit, its licence and the SHA-256 of
# every file. A set is looked for under `CELLMRI_DATA`, or else in the user's cache, and pooch downloads the files that have an address.
# A set that was derived from its source has no address: it can only be found, and verified.

# %%
#| default_exp base.datasets

# %%
#| exporti
import os
from importlib.resources import files
from pathlib import Path
from typing import Any

import pandas as pd
import pooch
import yaml

from cellmri.base.errors import InputError, did_you_mean, first_few
from cellmri.base.files import sha256
from cellmri.base.workers import progress


# %%
#| exporti
class DatasetAbsent(InputError):
    """A set is not on this machine and cannot be had. A damaged one is another matter."""


def _manifest() -> dict[str, Any]:
    sets: dict[str, Any] = yaml.safe_load(files("cellmri").joinpath("data_manifest.yaml").read_bytes())["sets"]
    return sets


def _folder(name: str) -> Path:
    return Path(os.environ.get("CELLMRI_DATA") or pooch.os_cache("cellmri")).absolute() / name


def _faults(name: str, entry: dict[str, Any]) -> dict[str, str]:
    """The files of a set that are `missing` or `damaged`. An entry may also be a folder, hashed as a whole."""
    paths = {file: _folder(name) / file for file in entry["files"]}
    return {
        file: "damaged" if path.exists() else "missing"
        for file, path in paths.items()
        if not path.exists() or sha256(path) != entry["files"][file]["sha256"]
    }


# %%
#| export
def list_datasets() -> pd.DataFrame:
    """Each set with its state here (`verified`, `missing`, `incomplete` or `damaged`), licence and credit."""
    rows = []
    for name, entry in _manifest().items():
        faults = list(_faults(name, entry).values())
        absent = "missing" if len(faults) == len(entry["files"]) else "incomplete"
        state = "damaged" if "damaged" in faults else absent if faults else "verified"
        rows.append({"name": name, "state": state} | {key: entry[key] for key in ("about", "licence", "credit")})
    return pd.DataFrame(rows)


def fetch_dataset(name: str) -> Path:
    """The folder of a set, with every file verified. What is missing is downloaded."""
    sets, folder = _manifest(), _folder(name)
    if name not in sets:
        raise InputError(f"There is no data set '{name}'. {did_you_mean(name, sets)}")
    entries, faults = sets[name]["files"], _faults(name, sets[name])
    if damaged := [file for file, fault in faults.items() if fault == "damaged"]:
        raise InputError(f"{folder}: the checksum of {first_few(damaged)} is wrong. Move it away and fetch again.")
    for file in progress([file for file in faults if "url" in entries[file]], f"Downloading {name}"):
        try:
            url = sets[name].get("base_url", "") + entries[file]["url"]
            pooch.retrieve(url, entries[file]["sha256"], Path(file).name, (folder / file).parent)
        except (OSError, ValueError) as error:
            kind = DatasetAbsent if isinstance(error, OSError) else InputError  # ValueError: a wrong checksum.
            raise kind(
                f"{name}/{file} could not be downloaded ({error}). Try again, or set CELLMRI_DATA to a folder that has it."
            ) from None
    if derived := [file for file in faults if "url" not in entries[file]]:
        raise DatasetAbsent(
            f"{folder} lacks {first_few(derived)}, which cannot be downloaded. Origin: {sets[name]['origin']} "
            f"Set CELLMRI_DATA to a folder that holds '{name}'."
        )
    return folder


# %% [markdown]
# The chapters show their steps on real data where it is at hand, and on a simulation where it is not.


# %%
#| export
def find_dataset(name: str) -> Path | None:
    """The folder of a set; or None, after saying that it cannot be had."""
    try:
        return fetch_dataset(name)
    except DatasetAbsent as absence:
        print(f"The real data '{name}' is absent, so what follows is SIMULATED. {absence}")
        return None


# %%
datasets = list_datasets()
assert "drosophila" in set(datasets["name"]) and datasets["licence"].str.len().all()
datasets[["name", "about", "licence"]]
