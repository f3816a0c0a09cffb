# %% [markdown]
# # Who was studied, and for whom it works
#
# A paper describes its patients, and shows that a result holds in women and in men, in the young and the old, at each site. Both come from the columns
# that stand beside the labels. A report travels, so it holds aggregates only: no age of one person, and no category so small that it might name one.

# %%
#| default_exp evidence.subgroups

# %%
#| exporti
import re

import numpy as np
import pandas as pd

from cellmri.base.columns import role_of
from cellmri.base.tables import name_key
from cellmri.evidence.auc import auc_table
from cellmri.evidence.predictions import Predictions
from cellmri.evidence.reference import Reference, scores_for
from cellmri.evidence.scores import MISSING, tags

FEWEST_CASES, MOST_CATEGORIES, OTHER = 10, 12, "(other)"

# %% [markdown]
# ## Age
#
# Ages come as numbers, or as DICOM writes them: `045Y`, `006M`. They are cut into thirds at whole years, which suits children as well as the old.


# %%
#| exporti
def _is_age(column: str) -> bool:
    return bool(re.fullmatch(r"(patients?)?age(at[a-z]+|in)?(years?|yrs?|y)?", re.sub(r"[^a-z]", "", column.lower())))


def _years(cells: pd.Series) -> pd.Series:
    parts = cells.str.lower().str.replace(",", ".").str.extract(r"^\s*([0-9]+\.?[0-9]*)\s*([ymwd]?)[a-z+]*\s*$")
    return parts[0].astype(float) / parts[1].map({"": 1, "y": 1, "m": 12, "w": 52, "d": 365}).astype(float)


def _thirds(years: pd.Series) -> pd.Series:
    low, high = np.ceil(years.quantile([1 / 3, 2 / 3])).astype(int)
    names = [f"under {low}", f"{low} to {high - 1}", f"{high} and over"]
    return pd.Series(np.select([years < low, years < high, years >= high], names, MISSING), years.index)


# %%
assert _years(pd.Series(["045Y", "006M", "61,5", "", "40-49"])).fillna(-1).tolist() == [45, 0.5, 61.5, -1, -1]

# %% [markdown]
# ## Categories
#
# A column is a way to divide the cases if a few categories hold most of them. A category needs ten cases, of more than one group; smaller ones are
# pooled. Names, record numbers and dates fail that test, so they never reach a page. A column that only repeats another's division is shown once.


# %%
#| exporti
def _as_typed(cells: pd.Series) -> pd.Series:
    """Each case's category, in its commonest spelling."""
    names = tags(cells)
    spelling = cells.str.strip().groupby(names).transform(lambda own: own.mode()[0])
    return names.where((names == MISSING) | names.str.fullmatch(r"[0-9.]+"), spelling)


def categories(reference: Reference) -> dict[str, pd.Series]:
    """For each usable column of the metadata, the category of each labelled case, in the order to show them."""
    found, splits = {}, set[tuple[int, ...]]()
    for column in reference.metadata:
        cells = reference.column(column)
        aged = _is_age(column) and _years(cells).count() >= FEWEST_CASES
        names = _thirds(_years(cells)) if aged else _as_typed(cells)
        sizes = (
            reference.grouping.groupby(names)
            .agg(["size", "nunique"])
            .sort_values("size", ascending=False, kind="stable")
        )
        kept = sizes.index[(sizes["size"] >= FEWEST_CASES) & (sizes["nunique"] > 1)][:MOST_CATEGORIES]
        usable = names.isin(kept).mean() >= 0.5 and len(kept.difference([MISSING]))
        split = tuple(pd.factorize(names)[0])
        if (
            usable
            and (aged or split not in splits)
            and role_of(column) != "patient"
            and name_key(column) not in ("fold", "group")
        ):
            splits.add(split)
            known = kept.difference([MISSING])
            order = _years(cells).groupby(names).min()[known].sort_values().index if aged else known
            named = pd.Categorical(names.where(names.isin(kept), OTHER), [*order, OTHER, MISSING])
            found["age" if aged else column.replace("_", " ")] = pd.Series(
                named, names.index
            ).cat.remove_unused_categories()
    return found


def groups_noun(reference: Reference) -> str:
    return "patients" if reference.grouping.name == "patient" else f"groups by {reference.grouping.name}"


def cohort_table(reference: Reference) -> pd.DataFrame:
    """The labelled cases in aggregate: their number, median age, categories, and the prevalence of each finding."""
    labels, groups = reference.labels, reference.grouping
    rows = {("cases", ""): f"{len(labels):,}"}
    if groups.nunique() < len(labels):
        rows[groups_noun(reference), ""] = f"{groups.nunique():,}"
    for column in filter(_is_age, reference.metadata):
        if (years := _years(reference.column(column))).count() >= FEWEST_CASES:
            rows["age", "median (quartiles), years"] = "{:.0f} ({:.0f} to {:.0f})".format(
                *years.quantile([0.5, 0.25, 0.75])
            )
    for column, names in sorted(categories(reference).items(), key=lambda item: item[0] != "age"):
        for name, count in names.value_counts(sort=False).items():
            rows[column, str(name)] = f"{count:,} ({count / len(labels):.0%})"
    for finding, column in labels.items():
        rows["positive", str(finding)] = f"{column.sum():,.0f} of {column.count():,} ({column.mean():.0%})"
    return pd.Series(rows).to_frame("")


# %% [markdown]
# ## AUC within each category
#
# Each subgroup is resampled by itself. A rare finding may have no positive in one, and its macro is then over fewer findings than its neighbours', so the
# table counts them.


# %%
#| exporti
def subgroup_aucs(predictions: Predictions, reference: Reference, resamples: int = 1000) -> pd.DataFrame:
    """`auc` with its 95% interval and `cases`, by column, category and finding. `findings` counts those that have an AUC."""
    scores, tables = scores_for(predictions, reference), {}
    for column, names in categories(reference).items():
        for name, labels in reference.labels.groupby(names, observed=True):
            if FEWEST_CASES <= len(labels) < len(reference.labels) and (labels.nunique() > 1).any():
                table = auc_table(scores, labels, reference.grouping, None, resamples)[["auc", "low", "high"]]
                tables[column, name] = table.assign(cases=len(labels), findings=table["auc"].count() - 1)
    return pd.concat(tables, names=["by", "subgroup"]) if tables else pd.DataFrame()


# %% [markdown]
# The sample has no ages, so these 600 knees are **simulated**. The model is weaker in the oldest third. The names, and the site with three cases, are not
# shown.

# %%
rng = np.random.default_rng(0)
age, labels = rng.integers(20, 85, 600), pd.DataFrame({"tear": rng.random(600) < 0.3})
about = {"Age": age, "sex": rng.choice(["F", "M"], 600), "site": ["Leeds"] * 300 + ["York"] * 297 + ["Hull"] * 3}
about = pd.DataFrame(about | {"name": [f"Person {at}" for at in range(600)]}).astype(str)
reference = Reference(labels, "expert", metadata=about)
model = Predictions(labels.mul(np.where(age < 63, 2.0, 0.7), axis=0) + rng.normal(size=labels.shape))
assert not re.search("person|hull", cohort_table(reference).to_string(), re.IGNORECASE)
cohort_table(reference)

# %%
by_age = subgroup_aucs(model, reference).xs("tear", level="finding")
assert by_age.loc["age"].iloc[-1]["high"] < by_age.loc["age"].iloc[0]["low"]
by_age.round(3)
