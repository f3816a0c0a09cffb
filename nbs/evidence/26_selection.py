# %% [markdown]
# # Searching the whole bank
#
# Trying only "the current blend plus one" lets early choices decide everything. So the search may add, remove and replace any member, to
# maximise the macro AUC within a budget of seconds a case.
#
# Weights are whole *votes*, a dozen at most. That is coarse on purpose: finer weights fit the reference's noise, and buy nothing on new cases.

# %%
#| default_exp evidence.selection

# %%
#| exporti
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pydantic import Field, TypeAdapter, ValidationError

from cellmri.base.errors import InputError, first_few, warn
from cellmri.base.files import read_record, write_record
from cellmri.base.runs import open_run
from cellmri.evidence.auc import Floats, is_soft, pair_share, soft_auc
from cellmri.evidence.bank import Cost, Member, default_mean, joint_cost
from cellmri.evidence.corrections import Correction, PriorSubtraction, RankMapping
from cellmri.evidence.predictions import align, counted
from cellmri.evidence.scores import as_text
from cellmri.evidence.trees import (
    COHORT_MEANS,
    Mean,
    MemberTables,
    Operator,
    Scale,
    Weight,
    evaluate,
    fits_scale,
    means_in,
    onto_axis,
)

Votes = NDArray[np.int64]


# %%
#| exporti
@dataclass(frozen=True)
class Search:
    """How to search. `mean` is by default that of the members' scale, and `budget` is in seconds a case."""

    mean: Operator | None = None
    clip: float | None = None
    budget: float | None = None
    per_finding: bool = False
    votes: int = 12


# %% [markdown]
# ## Climbing
#
# From a start, we take the best single move until none helps. Removals come first and win ties, so a member that adds nothing goes.
# Replacements are the most numerous, and are tried only when neither a removal nor an addition helps.


# %%
#| exporti
def _moves(votes: Votes, most: int) -> Iterator[list[Votes]]:
    """The neighbours of a blend, by kind of move: one vote or a whole member out, one vote in, and both at once."""
    one, inside = np.eye(len(votes), dtype=np.int64), np.flatnonzero(votes)
    outs = [(member, count) for member in inside for count in sorted({1, votes[member]})]
    yield [votes - count * one[member] for member, count in outs if count < votes.sum()]
    yield list(votes + one) if votes.sum() < most else []
    yield [votes + count * (one[new] - one[old]) for old, count in outs for new in range(len(votes)) if new != old]


def _climb(votes: Votes, score: Callable[[Votes], float], allowed: Callable[[Votes], bool], most: int) -> Votes:
    def merit(option: Votes) -> tuple[float, int]:
        return round(score(option), 12), -int(option.sum())

    while True:
        here = merit(votes)
        for options in _moves(votes, most):
            best = max(filter(allowed, options), key=merit, default=votes)
            if merit(best) > here:
                votes = best
                break
        else:
            return votes


# %% [markdown]
# ## Scoring quickly
#
# Every member is put on the mean's axis once. A blend is then a weighted sum, and its AUC two sorts.


# %%
#| exporti
def _scorer(axes: Floats, labels: Floats) -> Callable[[Votes], float]:
    """One finding's AUC as a function of votes, for (members, cases) values. Undefined counts as 0 for every blend."""
    known = ~np.isnan(labels)
    order = np.argsort(labels[known], kind="stable")
    axes, labels = axes[:, known][:, order], labels[known][order]
    soft, negatives = is_soft(labels), int((labels == 0).sum())

    def score(votes: Votes) -> float:
        inside = np.flatnonzero(votes)
        total = votes[inside] @ axes[inside]
        found = soft_auc(labels, total) if soft else pair_share(total[negatives:], total[:negatives])
        return 0.0 if np.isnan(found) else found

    return score


# %% [markdown]
# ## The search
#
# Without a budget we start from the best member. With one, the best member may leave no room for two cheap ones that beat it together, so we
# also start from each member that no cheaper one beats. Weights for each finding are a second climb from the shared result, in which a member
# is paid for once, however many findings use it.


# %%
#| exporti
class Searcher:
    """A bank made ready for a cohort, to be searched against the labels of any of its cases."""

    def __init__(self, members: Sequence[Member], labels: pd.DataFrame, search: Search) -> None:
        self.members, self.search, self.ids, self.findings = members, search, labels.index, list(labels)
        self.mean = search.mean or default_mean(members)
        if search.budget is not None and (unpriced := [member.name for member in members if member.cost is None]):
            raise InputError(
                f"A budget needs every cost, and {first_few(unpriced)} has none. Give it in `cellmri bank add`."
            )
        self.singles = [votes for votes in np.eye(len(members), dtype=np.int64) if self._allowed(votes)]
        if not self.singles:
            cheapest = min(joint_cost([member.cost]) for member in members)
            raise InputError(
                f"No member fits {search.budget:g} s a case; the cheapest takes {cheapest:g} s. Raise --budget."
            )
        self.axes = np.stack([self._axis(member).to_numpy().T for member in members], axis=1)

    def _axis(self, member: Member) -> pd.DataFrame:
        values = align(member.predictions.values, self.ids, self.findings, member.name)
        found = onto_axis(values, member.scale, self.mean, self.search.clip, member.name)
        return (2 * len(found) * found).round() if self.mean == "rank" else found  # Whole ranks keep their ties.

    def _cost(self, votes: Votes) -> float:
        return joint_cost(self.members[at].cost for at in np.flatnonzero(votes).tolist())

    def _allowed(self, votes: Votes) -> bool:
        return self.search.budget is None or self._cost(votes) <= self.search.budget + 1e-9

    def _starts(self, score: Callable[[Votes], float]) -> list[Votes]:
        starts: list[Votes] = []
        for single in sorted(self.singles, key=score, reverse=True):
            if not starts or (self.search.budget is not None and self._cost(single) < self._cost(starts[-1])):
                starts.append(single)
        return starts

    def best(self, labels: pd.DataFrame, alone: bool = False) -> Mean:
        """The best blend for these labels (a subset of the cohort's), or the best member `alone`."""
        truth = labels.reindex(self.ids).to_numpy().T
        scorers = [_scorer(axes, column) for axes, column in zip(self.axes, truth, strict=True)]

        def macro(votes: Votes) -> float:
            return sum(score(votes) for score in scorers) / len(scorers)

        starts, most = self._starts(macro), self.search.votes
        shared = starts[0] if alone else max((_climb(start, macro, self._allowed, most) for start in starts), key=macro)
        votes = np.tile(shared, (len(scorers), 1))
        for at, score in enumerate(scorers if self.search.per_finding and not alone else []):
            others = np.delete(votes, at, axis=0).sum(axis=0)
            votes[at] = _climb(votes[at], score, partial(self._allowed_beside, others), most)
        return self._tree(votes / votes.sum(axis=1, keepdims=True))

    def _allowed_beside(self, others: Votes, votes: Votes) -> bool:
        return self._allowed(others + votes)

    def _tree(self, shares: Floats) -> Mean:
        inside = [at for at in np.argsort(-shares.sum(axis=0), kind="stable") if shares[:, at].any()]
        weights: list[Weight] = [
            dict(zip(self.findings, column.tolist(), strict=True)) if np.ptp(column) else float(column[0])
            for column in shares.T[inside]
        ]
        return Mean(self.mean, tuple(self.members[at].name for at in inside), tuple(weights), self.search.clip)


# %% [markdown]
# A simulated bank: one strong and slow model, two weaker ones that share a decoding, and one that knows nothing. With room for everything,
# the search takes the three useful ones. In six seconds it could run the strong one alone, and finds that the two weak ones are better. They
# only fit because their decoding is counted once.

# %%
from scipy.special import expit

from cellmri.evidence.predictions import Predictions

rng = np.random.default_rng(0)
labels = pd.DataFrame(rng.random((1500, 3)) < 0.3, columns=["ACL", "MCL", "Effusion"]).astype(float)


def simulated(name, skill, cost):
    return Member(Predictions(expit(skill * (labels - 0.5) + rng.normal(size=labels.shape)), name), cost=cost)


bank = [
    simulated("strong", 1.2, Cost(2, "crops", 4)),
    simulated("small 1", 1.0, Cost(1, "full field", 4)),
    simulated("small 2", 1.0, Cost(1, "full field", 4)),
    simulated("noise", 0.0, Cost(1, "full field", 4)),
]
assert set(Searcher(bank, labels, Search()).best(labels).of) == {"strong", "small 1", "small 2"}
within_budget = Searcher(bank, labels, Search(budget=6)).best(labels)
assert set(within_budget.of) == {"small 1", "small 2"}
print(within_budget)

# %% [markdown]
# ## A saved composition
#
# A composition is everything needed to repeat a blend on new cases: the tree, what each of its members is, and the fitted corrections. It is
# one JSON file, and it holds no ids.

# %% [markdown]
# Some steps look at the whole cohort: a rank changes when other cases are added. Such a blend cannot be checked on three studies and trusted
# on a thousand, and on one study it says nothing at all. So it warns every time.


# %%
#| exporti
@dataclass(frozen=True)
class Source:
    """What a composition remembers of a member. `run` is its run folder, relative to the blend's, and `hash` that run's."""

    scale: Scale
    cost: Cost | None = None
    run: str | None = None
    hash: str | None = None


@dataclass(frozen=True)
class Composition:
    """A tree of members, followed by corrections in order."""

    tree: Mean
    findings: tuple[str, ...]
    sources: dict[str, Source]
    corrections: tuple[Annotated[Correction, Field(discriminator="kind")], ...] = ()

    @property
    def scale(self) -> Scale:
        return "rank" if any(isinstance(step, PriorSubtraction) for step in self.corrections) else self.tree.scale

    @property
    def seconds(self) -> float:
        """The cost of one case, with shared decoding counted once. NaN if some member's is unknown."""
        return joint_cost(source.cost for source in self.sources.values())

    @property
    def coefficients(self) -> pd.DataFrame:
        """Each member's direct coefficient for each finding."""
        return self.tree.coefficients(self.findings)

    def apply(self, tables: Mapping[str, pd.DataFrame], metadata: pd.DataFrame | None = None) -> pd.DataFrame:
        """Blend new cases: each member's table by its name, and any metadata that the corrections need, all indexed by id."""
        if absent := [name for name in self.sources if name not in tables]:
            raise InputError(f"No table is given for {counted(absent, 'member')}. Give each one as NAME=FILE.csv.")
        ids = pd.concat([tables[name].iloc[:, :0] for name in self.sources]).index.unique()
        scales = {name: source.scale for name, source in self.sources.items()}
        for name, scale in scales.items():
            if not fits_scale(tables[name], scale):
                raise InputError(
                    f"{name} was blended on the {scale} scale, and its new table is on another. Convert it."
                )
        warn_of_cohort(self, len(ids))
        values = evaluate(self.tree, MemberTables(ids, self.findings, tables, scales))
        for correction in self.corrections:
            values = correction.apply(values, pd.DataFrame() if metadata is None else metadata)
        return values

    def __str__(self) -> str:
        lines = [str(self.tree), *(f"then {correction}" for correction in self.corrections)]
        if len(means_in(self.tree)) > 1 or any(isinstance(weight, dict) for weight in self.tree.weights):
            lines += ["", "Direct coefficients:", as_text(self.coefficients).to_string()]
        return "\n".join(lines + ([] if pd.isna(self.seconds) else [f"Cost: {self.seconds:.3g} s a case."]))


# %% [markdown]
# A composition is stored as JSON, and is validated against these classes when it is read back.


# %%
#| exporti
def read_composition(run: str | Path) -> Composition:
    """The composition of a blend run, as fitted on all its cases."""
    file = open_run(run, "blend").path / "final" / "composition.json"
    try:
        return TypeAdapter(Composition).validate_python(read_record(file, "composition")["composition"])
    except (ValidationError, KeyError):
        raise InputError(f"{file} is damaged. Restore it, or run `cellmri blend` again.") from None


# %%
#| exporti
def write_composition(composition: Composition, folder: Path) -> None:
    content = TypeAdapter(Composition).dump_python(composition, mode="json")
    write_record(folder / "composition.json", "composition", {"composition": content})


def warn_of_cohort(composition: Composition, cases: int) -> None:
    steps = [f"{mean.mean} mean" for mean in means_in(composition.tree) if mean.mean in COHORT_MEANS]
    steps += [
        step.kind
        for step in composition.corrections
        if isinstance(step, PriorSubtraction) or (isinstance(step, RankMapping) and step.transductive)
    ]
    if steps and cases < 2:
        raise InputError(f"This blend's {steps[0]} compares cases with each other, so it cannot predict one alone.")
    if steps:
        warn(
            f"This blend depends on the cohort ({', '.join(dict.fromkeys(steps))}): each value holds only among these "
            f"{cases:,} cases. Predict a whole cohort at once."
        )


# %% [markdown]
# Here is that dependence. Alone, cases `a` and `b` tie. Beside a third case, `a` is ahead.

# %%
import warnings

ranks = Composition(Mean("rank", ("one", "other")), ("ACL",), dict.fromkeys(["one", "other"], Source("probability")))
tables = {
    "one": pd.DataFrame({"ACL": [0.9, 0.1, 0.5]}, index=list("abc")),
    "other": pd.DataFrame({"acl": [0.2, 0.4, 0.3]}, index=list("cba")),
}
with warnings.catch_warnings(record=True) as said:
    two, three = ranks.apply({name: table.drop("c") for name, table in tables.items()}), ranks.apply(tables)
assert two.loc["a", "ACL"] == two.loc["b", "ACL"] and three.loc["a", "ACL"] > three.loc["b", "ACL"]
print(said[0].message)
