# %% [markdown]
# # An interval that covers training and choosing
#
# The bootstrap asks what these two models would do on other patients. A researcher asks more: would the *recipe* win again if it were trained again, and
# would it look so good had it not been picked from twenty? This notebook puts both into the interval, for knees and cells alike.

# %%
#| default_exp evidence.comparison

# %%
#| exporti
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from html import escape

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from cellmri.base.errors import InputError
from cellmri.evidence.ledger import Choice, Panel, price_choices
from cellmri.evidence.provenance import Grade
from cellmri.evidence.verdict import (
    Difference,
    Statistic,
    Verdict,
    interval,
    judge,
    reach,
    resample,
    standard_error,
)

Floats = NDArray[np.float64]


class Mismatch(InputError):
    """Two sides were not scored against the same truth, so they cannot be paired."""


# %% [markdown]
# ## An arm
#
# One side of a comparison is a recipe, trained under one seed or several. Each seed gives a [statistic](03_verdict.ipynb) of how often each case counts, and
# the arm's score is their mean. A statistic may return several columns, such as one for each finding; the last is the one that is judged.


# %%
#| exporti
@dataclass(frozen=True, eq=False)
class Arm:
    """A statistic and a hash for each seed. `folds` says which separately trained model predicted each case, if known.

    An arm that is not `trained` has no training noise to cover.
    """

    name: str
    grade: Grade
    scores: Sequence[Statistic] = field(repr=False)
    hashes: Sequence[str] = ()
    folds: ArrayLike | None = field(default=None, repr=False)
    trained: bool = True

    def by_seed(self, counts: Floats) -> Floats:
        """(seeds, resamples, columns) scores."""
        return np.stack([score(counts).reshape(len(counts), -1) for score in self.scores])

    def __call__(self, counts: Floats) -> Floats:
        return np.asarray(self.by_seed(counts).mean(axis=0))

    @property
    def fold_count(self) -> int:
        return 1 if self.folds is None else len(np.unique(self.folds))


# %% [markdown]
# ## Training noise from folds
#
# Even one seed trains $K$ models. Leave out each fold with its model, and the jackknife gives a variance of the pooled difference $D$ that holds the luck of
# those models as well as that of their cases:
#
# $$V_\text{folds} = \frac{K-1}{K} \sum_k \left(D_{-k} - \bar D\right)^2$$
#
# It has only $K - 1$ degrees of freedom, and so a wide interval: that is the price of training once. Arms whose folds differ each add what their own folds show
# beyond the cases. A fold is left out by a tiny weight, not zero, so that a rare finding whose positives all lie in it keeps a score.


# %%
#| exporti
_LEFT_OUT = 2.0**-10


def _fold_noise(gain: Statistic, arms: Sequence[Arm], over_cases: Floats) -> tuple[Floats, Floats]:
    """The variance of each column, and its degrees of freedom."""
    splits = {tuple(pd.factorize(np.asarray(arm.folds))[0]) for arm in arms}
    variances = []
    for fold in map(np.array, splits):
        without = gain(np.where(fold == np.arange(fold.max() + 1)[:, None], _LEFT_OUT, 1.0))
        variances.append(fold.max() * without.var(axis=0))
    together = np.sum(variances, axis=0) - (len(splits) - 1) * over_cases
    return np.max([together, *variances], axis=0), np.full(len(together), min(map(max, splits)))


# %% [markdown]
# ## Training noise from seeds
#
# With $N$ seeds, an arm's mean score has the further variance $s^2/N$, which is added to that over cases, with Welch's degrees of freedom. Seeds are not
# paired, so the arms may have different numbers of them. On one fixed panel $s^2$ also holds some case noise, so it errs on the large side. A trained arm
# with one seed is taken to be as noisy as the other.


# %%
#| exporti
def _seed_noise(arms: Sequence[Arm], cases: int, over_cases: Floats, groups: int) -> tuple[Floats, Floats]:
    share_of_single = sum(arm.trained and len(arm.scores) == 1 for arm in arms)
    terms = [(over_cases, max(groups - 1, 1))]
    for arm in arms:
        if (seeds := len(arm.scores)) > 1:
            spread = arm.by_seed(np.ones((1, cases)))[:, 0].var(axis=0, ddof=1)
            terms.append((spread * (1 / seeds + share_of_single), seeds - 1))
    total, doubt = sum(term for term, _ in terms), sum(term**2 / freedom for term, freedom in terms)
    return np.asarray(total), np.divide(total**2, doubt, out=np.ones(len(over_cases)), where=doubt > 0)


def _by_folds(a: Arm, b: Arm) -> list[Arm]:
    """The arms whose training noise only their folds can show."""
    return [arm for arm in (a, b) if arm.trained and len(arm.scores) == 1 and arm.fold_count > 1]


# %% [markdown]
# ## The widest interval
#
# Each source gives an interval: the bootstrap's percentiles, Student's $t$ on its standard error, the folds, and the seeds. We keep their union. So five
# folds that happen to agree cannot narrow what the cases allow, and six embryos, whose resamples cannot leave the range of the six, still get the tails
# of $t$. One of $m$ comparisons is read at the level $1 - 0.05/m$, so that all $m$ hold together 95% of the time, however the candidates are correlated.


# %%
#| exporti
def differences(
    a: Arm,
    b: Arm,
    groups: pd.Series,
    candidates: int = 1,
    rng: np.random.Generator | None = None,
    resamples: int = 5000,
) -> list[Difference]:
    """`b` minus `a` for each column of their statistics. `groups` holds the group of each case, and is named after the unit."""
    (group, names), level, everyone = pd.factorize(groups, sort=True), 1 - 0.05 / candidates, np.ones((1, len(groups)))

    def gain(counts: Floats) -> Floats:
        return np.round(b(counts) - a(counts), 12)

    count, unit = len(names), str(groups.name)
    draws = resample(lambda counts: gain(counts[:, group]), count, rng or np.random.default_rng(0), resamples).T
    over_cases = np.array([standard_error(column, count) for column in draws]) ** 2
    noises = [(over_cases, np.full(len(draws), count - 1.0))]
    if single := _by_folds(a, b):
        noises.append(_fold_noise(gain, single, over_cases))
    if max(len(a.scores), len(b.scores)) > 1:
        noises.append(_seed_noise([a, b], len(groups), over_cases, count))
    found = []
    for at, (first, second, delta) in enumerate(zip(a(everyone)[0], b(everyone)[0], gain(everyone)[0], strict=True)):
        margin, detectable = max(reach(np.sqrt(variance[at]), freedom[at], level) for variance, freedom in noises)
        low, high = interval(draws[at], count, level)
        ends = float(np.minimum(low, delta - margin)), float(np.maximum(high, delta + margin))
        by_training = bool(
            margin > 1.5 * (high - low) / 2 and margin > reach(np.sqrt(over_cases[at]), count - 1, level)[0]
        )
        lost, scores = int(np.isnan(draws[at]).sum()), (float(first), float(second))
        found.append(Difference(*scores, *ends, count, unit, resamples, lost, detectable, candidates, by_training))
    return found


# %% [markdown]
# The verdict says which noise its interval covers. A bare table says nothing of how its model was trained, so there it speaks of the predictions alone.


# %%
#| exporti
def noise_note(a: Arm, b: Arm) -> str:
    def source(arm: Arm) -> str | None:
        if len(arm.scores) > 1:
            return f"{len(arm.scores)} seeds"
        return f"the separately trained models of {arm.fold_count} folds" if arm.fold_count > 1 else None

    sources = {side: source(arm) for side, arm in zip("AB", (a, b), strict=True) if arm.trained}
    known = {side: text for side, text in sources.items() if text}
    if not sources:
        return "The interval covers the sample of cases. Neither side was trained with any randomness."
    if not known:
        return "The interval covers the sample of cases only: it speaks of these predictions, not of the recipes that made them."
    covered = " and ".join(f"{text} ({side})" for side, text in known.items())
    if len(known) == 2 and known["A"] == known["B"]:
        covered = f"{known['A']} on each side"
    bare = [f" Of {side} it speaks as predictions, not as a recipe." for side in sources if side not in known]
    return f"The interval covers the sample of cases, and training noise from {covered}.{''.join(bare)}"


def judge_arms(
    a: Arm, b: Arm, groups: pd.Series, choice: Choice = Choice(), metric: str = "score", notes: Sequence[str] = ()
) -> Verdict:
    """Whether `b` is better than `a`, beyond the noise of cases, of training and of the `choice`."""
    difference, notes = differences(a, b, groups, choice.candidates)[-1], [noise_note(a, b), *choice.notes, *notes]
    return judge(difference, (a.grade, b.grade), (a.name, b.name), metric, notes=notes, cases=len(groups))


# %% [markdown]
# One **simulated** recipe, trained twice in five folds, with a hundred cases a fold. Each model has luck of its own. Over cases alone the second run
# looks better; its folds disagree too much for that to stand.

# %%
from dataclasses import replace

from cellmri.base.figures import figure

rng = np.random.default_rng(9)
patients, fold, difficulty = pd.Series(range(500), name="patient"), np.arange(500) % 5, rng.normal(0.8, 0.1, 500)


def trained(name, seeds=1, gain=0.0):
    runs = [difficulty + gain + rng.normal(0, 0.02, 5)[fold] + rng.normal(0, 0.03, 500) for _ in range(seeds)]
    scores = [lambda counts, run=run: counts @ run / counts.sum(axis=1) for run in runs]
    return Arm(name, Grade("sealed", "patient"), scores, [f"{name} {seed}" for seed in range(seeds)], fold)


once, again = trained("seed 0"), trained("seed 1")
views = {
    "cases only": judge_arms(replace(once, folds=None), replace(again, folds=None), patients),
    "and the folds' models": judge_arms(once, again, patients),
    "as one of 20 candidates": judge_arms(once, again, patients, Choice(20)),
    "five seeds of each": judge_arms(trained("one", 5), trained("other", 5), patients),
}
assert [verdict.outcome != "unresolved" for verdict in views.values()] == [True, False, False, False]
with figure(size=(6, 2.2)) as (drawn, axes):
    for name, verdict in reversed(views.items()):
        axes.plot(
            [verdict.difference.low, verdict.difference.high], [name] * 2, "C0", verdict.difference.delta, name, "C0o"
        )
    axes.locator_params(axis="x", nbins=5)
    axes.axvline(0, color="black", linewidth=1)
    axes.set(xlabel="difference of two runs of one recipe (95% interval)", ylim=(-0.5, 3.5))
drawn

# %%
views["and the folds' models"]

# %% [markdown]
# ## Many candidates
#
# Several arms are each compared with the first. With no baseline, as in a bank or a sweep, each is compared with the held-out one that scored best. The
# data picked that one, so any pair might have been looked at, and all pairs are paid for.


# %%
#| exporti
@dataclass(frozen=True, repr=False)
class Verdicts:
    """The verdicts on several candidates against one baseline, with simultaneous intervals."""

    verdicts: Sequence[Verdict]

    def __iter__(self) -> Iterator[Verdict]:
        return iter(self.verdicts)

    def __getitem__(self, at: int) -> Verdict:
        return self.verdicts[at]

    def __len__(self) -> int:
        return len(self.verdicts)

    def to_frame(self) -> pd.DataFrame:
        """A row for each candidate, as in `Verdict.to_frame`."""
        return pd.concat([verdict.to_frame() for verdict in self], ignore_index=True)

    def _shown(self) -> tuple[str, pd.DataFrame, list[str]]:
        first, table = self[0], self.to_frame().set_index("candidate").rename_axis(None)
        above = f"Each against {first.names[0]} (grade {first.grades[0]}), with simultaneous 95% intervals"
        columns = {
            "a": "baseline",
            "b": first.metric if table["metric"].nunique() == 1 else "score",
            "grade_b": "grade",
        }
        kept = ["metric"] * (table["metric"].nunique() > 1) + [
            "a",
            "b",
            "delta",
            "low",
            "high",
            "detectable",
            "grade_b",
        ]
        notes = list(dict.fromkeys(note for verdict in self for note in verdict.notes))
        notes += [f"{verdict.names[1]}: {verdict.reason}" for verdict in self if verdict.outcome == "invalid"]
        notes += ["detectable: the true gain that this data would show four times in five."]
        return above, table[[*kept, "verdict"]].rename(columns=columns), notes

    def __repr__(self) -> str:
        above, table, notes = self._shown()
        return "\n".join([above, "", table.to_string(float_format="{:.4f}".format, na_rep="-"), "", *notes])

    def _repr_html_(self) -> str:
        above, table, notes = self._shown()
        rows = table.to_html(border=0, float_format="{:.4f}".format, na_rep="-")
        return f"<p><strong>{escape(above)}</strong></p>{rows}<p><small>{'<br>'.join(map(escape, notes))}</small></p>"


# %%
#| exporti
def pair_up(
    hashes: Sequence[Sequence[str]],
    scores: Sequence[float] | None,
    panel: Panel,
    experiment: str | None = None,
    paid_for: Sequence[str] = (),
) -> list[tuple[int, int, Choice]]:
    """The baseline, candidate and price of each comparison among some arms. Given the arms' `scores`, the best is the baseline."""
    if len(hashes) < 2:
        raise InputError("It takes two to compare. Give a baseline and at least one candidate.")
    order, pairs = list(range(len(hashes))), 1
    if scores:
        order, pairs = np.argsort(np.negative(scores), kind="stable").tolist(), len(order) * (len(order) - 1) // 2
    choices = price_choices(panel, [(hashes[order[0]], hashes[at]) for at in order[1:]], experiment, pairs, paid_for)
    return [(order[0], at, choice) for at, choice in zip(order[1:], choices, strict=True)]


def compare_arms(
    arms: Sequence[Arm], groups: pd.Series, panel: Panel, *, experiment: str | None = None, against_best: bool = False
) -> Verdicts:
    """Each arm against the first, or against the best. `experiment` names the ledger's plan for this comparison."""
    scores = [arm(np.ones((1, len(groups))))[0, -1] if arm.grade.held_out else np.nan for arm in arms]
    pairs = pair_up([arm.hashes for arm in arms], scores if against_best else None, panel, experiment)
    return Verdicts([judge_arms(arms[a], arms[b], groups, choice) for a, b, choice in pairs])


# %% [markdown]
# Of four candidates with three seeds each, one has a true gain.

# %%
import os
from tempfile import TemporaryDirectory

scratch = TemporaryDirectory()
os.environ["CELLMRI_LEDGER"] = scratch.name

gains = {"baseline": 0, "wider": 0, "deeper": 0, "longer": 0, "pretrained": 0.06}
found = compare_arms([trained(name, 3, gain) for name, gain in gains.items()], patients, Panel("toy", ["labels"]))
assert [verdict.outcome for verdict in found] == ["unresolved"] * 3 + ["better"]
found
