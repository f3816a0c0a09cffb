# %% [markdown]
# # Have these cases been met before?
#
# Every grade comes down to that question. A table of *cases* has one row for each thing that gets a prediction, and a column of text for each *unit*
# that it belongs to, from the coarsest to its own id: `embryo, video`, or `patient, study`. Its *groups* are the distinct names at each unit.
#
# A column whose name begins with `~` is no unit, but another way to recognise the same cases. `~patient` has all the pseudonyms of a patient who has
# several ids, and `~images` has the [signature](01_copies.ipynb) of the pixels.

# %%
#| default_exp evidence.cases.groups

# %%
#| exporti
from collections.abc import Iterable, Mapping, Sequence

import pandas as pd

from cellmri.evidence.cases.copies import copied_from
from cellmri.evidence.cases.pseudonyms import is_keyed, key_of, pseudonyms, tokens

Groups = Mapping[str, tuple[str, ...]]
IMAGES = "~images"
_NOT_PEOPLE = ("embryo", "movie", "block", "lineage", "video", "site", "scanner")


# %%
#| exporti
def _tidy(groups: Mapping[str, Iterable[str]]) -> Groups:
    """Sorted, with no empty name, and with the case's own id last."""
    named = {unit: tuple(sorted(set(names) - {""})) for unit, names in groups.items()}
    return {unit: names for unit, names in named.items() if unit.startswith("~") and names} | {
        unit: named[unit] for unit in units_of(named)
    }


def units_of(groups: Iterable[str]) -> list[str]:
    return [unit for unit in groups if not unit.startswith("~")]


def groups_of(cases: pd.DataFrame) -> Groups:
    """The distinct names in each column of a table of cases. A cell of a `~` column may hold several, or none."""
    columns = cases.drop(columns="fold", errors="ignore").items()
    return _tidy(
        {
            str(unit): " ".join(cells.dropna()).split() if str(unit).startswith("~") else cells.astype(str)
            for unit, cells in columns
        }
    )


# %% [markdown]
# ## Matching by name
#
# Names are matched as they are, unless some are [keyed](00_pseudonyms.ipynb): then all are matched by their tokens. Tokens of different keys never meet, even
# for one patient. Finding nothing would then be no evidence, so the answer is None, which means that we cannot tell.


# %%
#| exporti
def _names(groups: Groups, unit: str) -> list[str]:
    return [*groups.get(unit, ()), *groups.get(f"~{unit}", ())]


def shared_names(met: Groups, scored: Groups, unit: str) -> list[str] | None:
    """The scored names, at one unit, that have been met."""
    theirs, ours = _names(met, unit), _names(scored, unit)
    if not any(map(is_keyed, [*theirs, *ours])):
        return sorted(set(theirs) & set(ours))
    known, named = set(tokens(theirs)), dict(zip(tokens(ours[::-1]), ours[::-1], strict=True))
    if shared := sorted(name for token, name in named.items() if token in known):
        return shared
    return [] if not ours or set(map(key_of, known)) <= set(map(key_of, named)) else None


# %%
import os
from tempfile import TemporaryDirectory

scratch = TemporaryDirectory()
os.environ["CELLMRI_KEY"] = f"{scratch.name}/key"
training = groups_of(pd.DataFrame({"patient": pseudonyms(["ann", "bob"]), "study": ["1", "2"]}))
returning, new = ({"patient": (name,), "study": ("3",)} for name in ("bob", "cat"))
assert shared_names(training, returning, "patient") == ["bob"] and shared_names(training, new, "patient") == []

os.environ["CELLMRI_KEY"] = f"{scratch.name}/another key"
assert shared_names(training, returning, "patient") is None

# %% [markdown]
# ## Matching by pixels
#
# A signature is a faint picture of the patient, so it stays in the run. Outside, its token stands for it, and matches only the very same signature.


# %%
#| exporti
def shared_images(met: Groups, scored: Groups) -> list[str]:
    """The scored signatures of which a copy has been met."""
    theirs, ours = met.get(IMAGES, ()), scored.get(IMAGES, ())
    readable = [[text for text in side if not is_keyed(text)] for side in (ours, theirs)]
    copied = copied_from(*readable) if all(readable) else []
    found = {text for text, met_before in zip(readable[0], copied, strict=False) if met_before}
    return sorted(found.union(shared_names(met, scored, "images") or ()))


# %% [markdown]
# ## What may be stored
#
# A record number typed into a table of labels must not reach a run folder, any more than one from a header. Units that are known not to be people keep
# their names, and so does the case's own id, by which its row is found.


# %%
#| exporti
def about_people(unit: str) -> bool:
    return unit.lower() not in _NOT_PEOPLE


def _private(groups: Iterable[str]) -> list[str]:
    return [unit for unit in units_of(groups) if unit != "fold"][:-1]


def with_pseudonyms(cases: pd.DataFrame) -> pd.DataFrame:
    """A table of cases, fit to be stored."""
    private = filter(about_people, _private(cases.columns))
    return cases.assign(**{unit: pseudonyms(cases[unit].astype(str)) for unit in private})


def stored(groups: Groups) -> Groups:
    """The same for groups."""
    hidden = {unit: groups[unit] for unit in filter(about_people, _private(groups))}
    return _tidy({**groups, **{unit: tokens(names) for unit, names in hidden.items() if not all(map(is_keyed, names))}})


# %% [markdown]
# ## What may travel
#
# The record that goes with a table of predictions may name the table's own cases, and no others. Any other training case is there only as a token. At
# home, that still shows a leak when the table later teaches a model. The table's own cases get tokens too, so that its own grade can be worked out
# anywhere, with no key.


# %%
#| exporti
def pooled(parts: Sequence[Groups]) -> Groups:
    units = dict.fromkeys(unit for groups in parts for unit in groups)
    return _tidy({unit: [name for groups in parts for name in groups.get(unit, ())] for unit in units})


def withheld(met: Groups, own: Groups) -> Groups:
    """What a model has met, naming only a table's `own` cases."""
    met, result = stored(met), {IMAGES: tokens(shared_images(met, own))}
    for unit in units_of(met):
        named = set(met[unit]) & set(own.get(unit, ()))
        others = set(tokens(set(_names(met, unit)) - named))
        result |= {unit: list(named), f"~{unit}": list(others - set(tokens(filter(is_keyed, named))))}
    return _tidy(result)


def with_tokens(own: Groups, units: Iterable[str]) -> Groups:
    """A table's own groups, with tokens in place of their signatures, and beside their plain names at these units."""
    own = stored(own)
    plain = {unit: [name for name in own[unit] if not is_keyed(name)] for unit in units if unit in own}
    added = {f"~{unit}": [*own.get(f"~{unit}", ()), *tokens(names)] for unit, names in plain.items()}
    return _tidy({**own, **added, IMAGES: tokens(own.get(IMAGES, ()))})


# %%
trained_on = groups_of(pd.DataFrame({"patient": ["4711042", "0815007"], "study": ["1.2.1", "1.2.2"]}))
predicted = stored(groups_of(pd.DataFrame({"patient": ["4711042", "5550123"], "study": ["1.2.1", "1.2.3"]})))
travelling = withheld(trained_on, predicted)
assert travelling["study"] == ("1.2.1",) and shared_names(travelling, {"study": ("1.2.2",)}, "study") == ["1.2.2"]
travelling
