# %% [markdown]
# # Means of models, and trees of means
#
# An increasing transform leaves one model's AUC alone, but it changes what happens when models are averaged. So there are several means, each
# taken along its own axis:
#
# | Mean | Averages | Character |
# |---|---|---|
# | `probability` | $p$ | A model with a wide range has more say than a timid one. |
# | `logit` | $\log \frac{p}{1-p}$ | A confident model has more say. Needs a clipping rule for $p$ of 0 or 1. |
# | `standardised` | the logit, scaled to mean 0 and deviation 1 | Equal say, spacing kept. Depends on the cohort. |
# | `rank` | rank over cohort size, ties averaged | Equal say, spacing lost. Depends on the cohort. |
#
# And a table's numbers are on one of three *scales*. Probabilities and logits convert into each other. `rank` stands for any score of which only the order
# means something, and there is no way back from it.

# %%
#| default_exp evidence.trees

# %%
#| exporti
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, get_args

import numpy as np
import pandas as pd
import yaml
from pydantic import ConfigDict, Field, TypeAdapter, ValidationError
from pydantic.dataclasses import dataclass as validated
from scipy.special import expit, logit

from cellmri.base.errors import InputError, did_you_mean, first_few, warn
from cellmri.base.tables import name_key
from cellmri.evidence.predictions import align

Scale = Literal["probability", "logit", "rank"]
Operator = Literal["probability", "logit", "standardised", "rank"]
COHORT_MEANS = ("standardised", "rank")
ENOUGH_CASES = 20  # To recognise a pattern in a table, rather than a coincidence.

# %% [markdown]
# ## What is in this file?
#
# A percentile lies between 0 and 1 as a probability does, and is the easiest to mix in by mistake. It gives itself away by being evenly
# spaced. Values outside 0 to 1 might be logits or anything else, so there we do not guess.


# %%
#| exporti
def _evenly_spaced(values: pd.DataFrame) -> bool:
    varied = values.loc[:, values.nunique() >= ENOUGH_CASES]
    return not varied.empty and bool((varied.corrwith(varied.rank()) > 1 - 1e-6).all())


def checked_scale(values: pd.DataFrame, declared: Scale | None, name: str) -> Scale:
    """The declared scale if the numbers allow it, or else the one that they plainly have."""
    if declared not in (None, *get_args(Scale)):
        raise InputError(f"{name}: '{declared}' is not a scale. {did_you_mean(str(declared), get_args(Scale))}")
    outside = int(((values < 0) | (values > 1)).sum(axis=None))
    if declared != "rank" and _evenly_spaced(values):
        if declared is None:
            return "rank"
        warn(f"{name} is taken to be on the {declared} scale, but its values are evenly spaced, as ranks are.")
    if outside and declared in (None, "probability"):
        raise InputError(
            f"{name} is not on the probability scale: {outside:,} of its values lie outside 0 to 1. "
            "Say what it holds with --scale (logit, or rank for any other score)."
        )
    if declared == "logit" and not outside and len(values) >= ENOUGH_CASES:
        raise InputError(f"{name} is said to hold logits, but every value is from 0 to 1. Check its scale.")
    return declared or "probability"


def fits_scale(values: pd.DataFrame, scale: Scale) -> bool:
    """Whether a new table can be on the scale that its member had."""
    try:
        return checked_scale(values, None if scale == "probability" else scale, "") == scale
    except InputError:
        return False


# %%
rng = np.random.default_rng(0)
logits = pd.DataFrame({"ACL": rng.normal(size=50)})
assert checked_scale(expit(logits), None, "a.csv") == "probability"
assert checked_scale(logits.rank(pct=True), None, "b.csv") == "rank"

# %% [markdown]
# ## Onto a mean's axis, and back
#
# Clipping is part of the logit mean: whether a zero counts as $-7$ or $-16$ can decide the result. So it has no default, and is asked for when it is needed.


# %%
#| exporti
def _logits(values: pd.DataFrame, scale: Scale, clip: float | None, name: str) -> pd.DataFrame:
    if clip is None and scale == "probability" and (certain := int(values.isin([0, 1]).sum(axis=None))):
        raise InputError(
            f"{name} has {certain:,} probabilities of exactly 0 or 1, which have no logit. "
            "Declare a clipping rule, such as --clip 1e-6 (`clip: 1e-6` in a composition)."
        )
    found = values if scale == "logit" else logit(values)
    return found if clip is None else found.clip(logit(clip), -logit(clip))


def onto_axis(values: pd.DataFrame, scale: Scale, operator: Operator, clip: float | None, name: str) -> pd.DataFrame:
    """The quantity that `operator` averages, for a cohort's values on `scale`."""
    if operator == "rank":
        return values.rank(pct=True)
    if scale == "rank":
        raise InputError(
            f"{name} is on the rank scale, so it cannot enter a {operator} mean: only its order means anything. "
            "Use a rank mean, or correct its --scale."
        )
    if operator == "probability":
        return expit(values) if scale == "logit" else values
    found = _logits(values, scale, clip, name)
    if operator == "standardised":
        return ((found - found.mean()) / found.std(ddof=0).where(found.nunique() > 1)).fillna(0.0)
    return found


def off_axis(mean: pd.DataFrame, operator: Operator) -> pd.DataFrame:
    """A mean as values from 0 to 1. Equal sums of ranks must stay tied, whatever the rounding of their weights."""
    if operator in ("logit", "standardised"):
        return expit(mean)
    return (mean.round(12) if operator == "rank" else mean).clip(0, 1)


# %% [markdown]
# The same two models, and the same two cases: the probability mean prefers the first, and the logit mean the second.

# %%
sure, mild = pd.DataFrame({"ACL": [0.9, 0.999]}), pd.DataFrame({"ACL": [0.6, 0.3]})


def mean_of_both(operator):
    return off_axis(sum(onto_axis(table, "probability", operator, None, "") for table in (sure, mild)) / 2, operator)


assert mean_of_both("probability")["ACL"].idxmax() == 0 and mean_of_both("logit")["ACL"].idxmax() == 1
assert mean_of_both("rank")["ACL"].tolist() == [0.75, 0.75]

# %% [markdown]
# Two networks of the [sample](07_sample.ipynb) on three of those axes. As probabilities nearly every exam is at zero, so the mean is decided by the few
# confident ones. As ranks, the order among plain negatives counts as much as that among positives.

# %%
from cellmri.base.figures import figure
from cellmri.evidence.sample import sample

reference, models = sample("models/model_1", "models/model_2")
with figure(1, 3, size=(9, 3)) as (drawn, panels):
    for panel, operator in zip(panels, ("probability", "logit", "rank"), strict=True):
        x, y = (onto_axis(model.values, "probability", operator, 1e-9, "")["1dAVb"] for model in models)
        for label, name in enumerate(["negative", "positive"]):
            panel.scatter(*(axis[reference.labels["1dAVb"] == label] for axis in (x, y)), s=6, label=name)
        panel.set(title=operator, xlabel=models[0].name, ylabel=models[1].name)
    panels[0].legend(title="1dAVb")
drawn

# %% [markdown]
# ## A blend is a tree
#
# "We added the new model at 0.3" can mean 30% of one arm or 30% of everything. So a blend is written out as a tree of means, whose leaves are
# the names of members.

# %%
#| exporti


Share = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Weight = Share | dict[str, Share] | Literal["rest"]

# %% [markdown]
# A weight is a number, a number for each finding (with a `default` for those not named), or `rest`, which takes what the others leave of 1. Without
# a `rest`, weights are relative. Without weights, all are equal.


# %%
#| exporti
@validated(frozen=True, config=ConfigDict(extra="forbid"))
class Mean:
    """A weighted mean `of` members (by name) and other means. `clip` bounds probabilities before a logit is taken."""

    mean: Operator
    of: Annotated[tuple["str | Mean", ...], Field(min_length=1)]
    weights: tuple[Weight, ...] = ()
    clip: Annotated[float, Field(gt=0, lt=0.5)] | None = None

    @property
    def scale(self) -> Scale:
        """The scale of the result."""
        return "rank" if self.mean in COHORT_MEANS else "probability"

    def __str__(self) -> str:
        return "\n".join(_drawn(self))

    def coefficients(self, findings: Sequence[str]) -> pd.DataFrame:
        """Each member's direct coefficient for each finding: the product of the weights down to it, summed over its leaves."""
        rows = [
            pd.DataFrame([weight], index=[part]) if isinstance(part, str) else part.coefficients(findings) * weight
            for part, (_, weight) in zip(self.of, _weights(self, findings).iterrows(), strict=True)
        ]
        return pd.concat(rows).groupby(level=0, sort=False).sum().rename_axis("member")


# %%
#| exporti
def _by_finding(weight: Weight, findings: Sequence[str]) -> list[float]:
    if not isinstance(weight, dict):
        return [np.nan if isinstance(weight, str) else weight] * len(findings)
    given = {name_key(finding): share for finding, share in weight.items()}
    for finding in weight:
        if name_key(finding) not in ("default", *map(name_key, findings)):
            raise InputError(
                f"The composition weights '{finding}', which is no finding. {did_you_mean(finding, findings)}"
            )
    if unweighted := [finding for finding in findings if name_key(finding) not in given and "default" not in given]:
        raise InputError(f"The composition gives no weight for {first_few(unweighted)}. Name them, or add `default`.")
    return [given.get(name_key(finding), given.get("default", 0)) for finding in findings]


def _weights(tree: Mean, findings: Sequence[str]) -> pd.DataFrame:
    """(parts, findings) weights that sum to one for each finding."""
    if len(tree.weights) not in (0, len(tree.of)):
        raise InputError(f"A mean of {len(tree.of)} parts has {len(tree.weights)} weights. Give one for each, or none.")
    rows = [_by_finding(weight, findings) for weight in tree.weights or [1.0] * len(tree.of)]
    table = pd.DataFrame(rows, columns=list(findings), dtype=float)
    if rests := tree.weights.count("rest"):
        if len(over := table.columns[table.sum() > 1 + 1e-9]):
            raise InputError(f"The weights of {first_few(over)} exceed 1, and leave no `rest`. Lower them.")
        table = table.fillna((1 - table.sum()).clip(lower=0) / rests)
    if len(empty := table.columns[table.sum() == 0]):
        raise InputError(f"Every weight of {first_few(empty)} is zero in one mean. Give some part a weight.")
    return table / table.sum()


def _drawn(tree: Mean) -> Iterator[str]:
    yield f"{tree.mean} mean" + (f", clipped at {tree.clip:g}" if tree.clip else "")
    for at, (part, weight) in enumerate(zip(tree.of, tree.weights or [1 / len(tree.of)] * len(tree.of), strict=False)):
        first, *below = [part] if isinstance(part, str) else _drawn(part)
        if isinstance(weight, dict):
            weight_text = ", ".join(f"{finding} {share:.3g}" for finding, share in weight.items())
        else:
            weight_text = weight if isinstance(weight, str) else f"{weight:.3g}"
        last = at == len(tree.of) - 1
        yield f"{'└─' if last else '├─'} {first}  [{weight_text}]"
        yield from (f"{'  ' if last else '│ '} {line}" for line in below)


def means_in(tree: Mean) -> list[Mean]:
    return [tree, *(mean for part in tree.of if isinstance(part, Mean) for mean in means_in(part))]


# %% [markdown]
# ## Inside an arm, or appended outside
#
# Take a blend of two arms, in which the first has a share $w_c$ that depends on the finding. A new model put *inside* the second arm at
# $\beta = 0.3$ has the direct coefficient $(1 - w_c)\beta$, and leaves the first arm alone. *Appended* at $\delta = 0.2$, it has 0.2
# everywhere, and dilutes both. With ranks between the levels a coefficient is not the whole of a member's influence, but it is enough to tell
# these two experiments apart.

# %%
findings = ["Synovitis", "PF OA", "Baker's", "Lateral OA", "ACL"]
shares = {"Synovitis": 0.8, "PF OA": 0.6, "Baker's": 0.35, "Lateral OA": 0.2, "default": 0.5}
inside = Mean("probability", ("first", Mean("probability", ("second", "new"), (0.7, 0.3))), (shares, "rest"))
outside = Mean("rank", (Mean("probability", ("first", "second"), (shares, "rest")), "new"), (0.8, 0.2))
assert np.allclose(inside.coefficients(findings).loc["new"], [0.06, 0.12, 0.195, 0.24, 0.15])
assert np.allclose(outside.coefficients(findings).loc["new"], 0.2)
print(inside, outside, sep="\n\n")
pd.concat({"inside": inside.coefficients(findings), "outside": outside.coefficients(findings)})

# %% [markdown]
# ## Evaluating a tree
#
# Each part is put on the axis of its mean, which is where a mistaken scale is refused. A part is only asked for the findings in which it has
# weight, so a specialist's table needs no other columns.


# %%
#| exporti
@dataclass(frozen=True, eq=False)
class MemberTables:
    """The cases and findings to blend, and each member's table and scale."""

    ids: pd.Index
    findings: Sequence[str]
    tables: Mapping[str, pd.DataFrame]
    scales: Mapping[str, Scale]


def evaluate(tree: Mean, cohort: MemberTables, wanted: Sequence[str] | None = None) -> pd.DataFrame:
    """The tree's values for a cohort, from 0 to 1."""
    weights = _weights(tree, cohort.findings)[list(cohort.findings if wanted is None else wanted)]
    total = pd.DataFrame(0.0, cohort.ids, weights.columns)
    for part, (_, weight) in zip(tree.of, weights.iterrows(), strict=True):
        if not (needed := list(weight.index[weight > 0])):
            continue
        if isinstance(part, Mean):
            values, scale, name = evaluate(part, cohort, needed), part.scale, f"The inner {part.mean} mean"
        elif part in cohort.tables:
            values, scale, name = align(cohort.tables[part], cohort.ids, needed, part), cohort.scales[part], part
        else:
            raise InputError(f"The composition names '{part}', which is no member. {did_you_mean(part, cohort.tables)}")
        total[needed] += onto_axis(values, scale, tree.mean, tree.clip, name) * weight[needed]
    return off_axis(total, tree.mean)


# %% [markdown]
# The members' own AUCs do not say what their mean will score. In both examples below, each member scores 0.75. In the first they err on
# different cases, and the mean is perfect. In the second they share a hard negative, which the mean lifts above both positives.

# %%
from cellmri.evidence.auc import auc


def blended_auc(one, other):
    tables = {"one": pd.DataFrame({"tear": one}), "other": pd.DataFrame({"tear": other})}
    cohort = MemberTables(pd.RangeIndex(4), ["tear"], tables, dict.fromkeys(tables, "probability"))
    assert auc([1, 1, 0, 0], one) == auc([1, 1, 0, 0], other) == 0.75
    return auc([1, 1, 0, 0], evaluate(Mean("probability", ("one", "other")), cohort)["tear"])


assert blended_auc([0.9, 0.4, 0.6, 0.1], [0.5, 0.9, 0.1, 0.6]) == 1.0
assert blended_auc([0.9, 0.4, 0.8, 0.1], [0.4, 0.9, 0.8, 0.1]) == 0.5

# %% [markdown]
# ## Writing one down
#
# A tree is written in YAML, with the fields of `Mean` as its keys. Every value is read as text first, so that a member called `007` or `no` keeps its name.


# %%
#| export
def read_tree(path: str | Path) -> Mean:
    """A tree from a YAML file."""
    try:
        return TypeAdapter(Mean).validate_python(yaml.load(Path(path).read_bytes(), yaml.BaseLoader))
    except (OSError, yaml.YAMLError) as error:
        raise InputError(f"{path} cannot be read as YAML: {error}") from None
    except ValidationError as error:
        fault = max(error.errors(), key=lambda found: len(found["loc"]))
        where = " > ".join(str(step) for step in fault["loc"] if step != "Mean" and "constrained" not in str(step))
        raise InputError(
            f"{path}, at {where or 'the top'}: {fault['msg']}. A mean has the keys mean, of, weights and clip."
        ) from None


# %%
from tempfile import TemporaryDirectory

scratch = TemporaryDirectory()
written = Path(scratch.name) / "inside.yaml"
written.write_text("""
mean: probability
weights: [{Synovitis: 0.8, PF OA: 0.6, Baker's: 0.35, Lateral OA: 0.2, default: 0.5}, rest]
of:
  - first
  - {mean: probability, of: [second, new], weights: [0.7, 0.3]}
""")
assert read_tree(written) == inside
