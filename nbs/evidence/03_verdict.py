# %% [markdown]
# # The paired bootstrap, and the verdict
#
# Some embryos are hard for every tracker, and some patients for every model. That variation swamps the difference between two methods,
# unless both are scored on the *same* resample. So we draw groups with replacement, and recompute both pooled scores on each draw.
#
# A resample is just a count for each group, $w \sim \text{Multinomial}(n, 1/n)$. A *statistic* takes a matrix of such counts, one row a
# resample, and returns one score a row. That keeps this notebook ignorant of Jaccards and AUCs, and lets either be one matrix product.

# %%
#| default_exp evidence.verdict

# %%
#| exporti
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from html import escape
from math import ceil, isfinite
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import ndtr, stdtrit

from cellmri.evidence.provenance import Grade

Statistic = Callable[[NDArray[np.float64]], NDArray[np.float64]]


# %% [markdown]
# ## Resampling


# %%
#| exporti
def resample(statistic: Statistic, groups: int, rng: np.random.Generator, resamples: int = 5000) -> NDArray[np.float64]:
    """A statistic on each resample, along the first axis. Counts are drawn in batches to bound memory."""
    batch, results = max(1, 2**20 // groups), []
    for start in range(0, resamples, batch):
        rows = min(batch, resamples - start)
        drawn = rng.integers(groups, size=(rows, groups)) + groups * np.arange(rows)[:, None]
        results.append(
            statistic(np.bincount(drawn.ravel(), minlength=rows * groups).reshape(rows, groups).astype(float))
        )
    return np.concatenate(results)


# %% [markdown]
# ## Few groups
#
# Plain percentiles give too narrow an interval from $n$ groups: the bootstrap's variance is low by $(n-1)/n$, and it ignores the
# heavier tails of Student's $t$. Reading the percentiles further out repairs both, and changes nothing when $n$ is large:
#
# $$\alpha'/2 = \Phi\left(\sqrt{\tfrac{n}{n-1}}\; t_{\alpha/2,\,n-1}\right)$$


# %%
#| exporti
def interval(draws: NDArray[np.float64], groups: int, level: float = 0.95) -> tuple[float, float]:
    """The expanded percentile interval of the draws that are defined; NaN with one group."""
    draws = draws[np.isfinite(draws)]
    if groups < 2 or not len(draws):
        return np.nan, np.nan
    tail = ndtr(np.sqrt(groups / (groups - 1)) * stdtrit(groups - 1, (1 - level) / 2))
    low, high = np.quantile(draws, [tail, 1 - tail])
    return float(low), float(high)


def standard_error(draws: NDArray[np.float64], groups: int) -> float:
    draws = draws[np.isfinite(draws)]
    return float(draws.std() * np.sqrt(groups / (groups - 1))) if groups > 1 and len(draws) else np.nan


def reach(error: float, freedom: float, level: float = 0.95) -> tuple[float, float]:
    """Half the width of Student's interval, and the true difference that it would show four times in five."""
    margin = float(stdtrit(freedom, (1 + level) / 2) * error)
    return margin, margin + float(stdtrit(freedom, 0.8) * error)


# %% [markdown]
# ## A difference
#
# A difference also knows the smallest true gain that its interval would show four times in five, $(t_{\alpha/2} + t_{0.2})\,\text{SE}$. That tells
# "too small to matter" from "too few cases to tell".


# %%
#| exporti
@dataclass(frozen=True)
class Difference:
    """Score `b` minus score `a`, with its 95% interval. `undefined` resamples had no score and were left out.

    The interval holds for `candidates` comparisons at once. `by_training` says that training noise set its width.
    """

    a: float
    b: float
    low: float
    high: float
    groups: int
    unit: str
    resamples: int
    undefined: int
    detectable: float = np.nan
    candidates: int = 1
    by_training: bool = False

    @property
    def delta(self) -> float:
        return self.b - self.a

    def __str__(self) -> str:
        left_out = f"; {self.undefined} of {self.resamples} resamples had no score" if self.undefined else ""
        kind = "95% interval" if self.candidates == 1 else "simultaneous 95% interval"
        return f"{self.delta:+.4f} ({kind} {self.low:+.4f} to {self.high:+.4f}, by {self.unit}, n = {self.groups}{left_out})"


# %%
#| exporti
def paired_bootstrap(
    a: Statistic, b: Statistic, groups: int, unit: str, rng: np.random.Generator, resamples: int = 5000
) -> Difference:
    """Compare two statistics, each a map from (resamples, groups) counts to (resamples,) scores."""
    draws = resample(lambda counts: b(counts) - a(counts), groups, rng, resamples)
    everyone = np.ones((1, groups))
    scores = float(a(everyone)[0]), float(b(everyone)[0])
    undefined, (_, detectable) = int((~np.isfinite(draws)).sum()), reach(standard_error(draws, groups), groups - 1)
    return Difference(*scores, *interval(draws, groups), groups, unit, resamples, undefined, detectable)


# %% [markdown]
# Twenty **simulated** videos differ widely in difficulty, and the second method is 0.01 better on each, give or take. The two scores' resamples overlap
# almost wholly. But they rise and fall together, so their difference is sharp.

# %%
from cellmri.base.figures import figure

rng = np.random.default_rng(0)
old = rng.uniform(0.6, 0.9, 20)
new = old + rng.normal(0.01, 0.01, 20)
gain = paired_bootstrap(lambda counts: counts @ old / 20, lambda counts: counts @ new / 20, 20, "video", rng)
draws = resample(lambda counts: counts @ np.column_stack([old, new]) / 20, 20, rng)
assert 0 < gain.low < 0.01 < gain.high and np.diff(interval(draws[:, 0], 20)) > 0.06

with figure(1, 2, size=(8, 2.6)) as (drawn, (apart, paired)):
    apart.hist(draws, 50, histtype="step", label=["old", "new"])
    apart.set(xlabel="score", ylabel="resamples")
    apart.legend()
    paired.hist(draws[:, 1] - draws[:, 0], 50, color="0.6")
    paired.axvspan(gain.low, gain.high, color="C2", alpha=0.2)
    paired.locator_params(axis="x", nbins=4)
    paired.axvline(0, color="black", linewidth=1)
    paired.set(xlabel="new minus old, and its 95% interval")
drawn

# %% [markdown]
# ## Did it help?
#
# Every comparison ends in one of four words. It is **invalid** if either side is not held out, or if the two were not scored on the same
# cases. Otherwise the second side is **better** or **worse** if the paired interval excludes zero, and the question is **unresolved** if not.
#
# There is one more way to be unresolved. If $n$ groups all agree, chance alone would do that with probability $2^{1-n}$, which is above 5% until
# $n = 6$. No resampling can get around that, so fewer than six groups never resolve anything.

# %%
#| exporti
FEWEST_GROUPS = 6
COLOURS = {"better": "#029e73", "worse": "#d55e00", "unresolved": "#52606d", "invalid": "#949494"}


# %%
#| exporti
@dataclass(frozen=True, repr=False)
class Verdict:
    """Whether B is better than A, and why. `parts` holds the same difference for each finding, if there are any.

    `action` is what the ledger's plan said to do after this outcome.
    """

    outcome: Literal["better", "worse", "unresolved", "invalid"]
    reason: str
    difference: Difference | None
    grades: tuple[Grade, Grade]
    names: tuple[str, str] = ("A", "B")
    metric: str = "score"
    notes: tuple[str, ...] = ()
    parts: pd.DataFrame = field(default_factory=pd.DataFrame, compare=False)
    action: str = ""

    def to_frame(self) -> pd.DataFrame:
        """One row: the names, scores and grades of both sides, the difference with its interval, and the verdict."""
        keys = "a", "b", "delta", "low", "high", "detectable", "candidates", "groups", "unit"
        row = {"baseline": self.names[0], "candidate": self.names[1], "metric": self.metric}
        row |= {key: getattr(self.difference, key, np.nan) for key in keys}
        grades = {"grade_a": self.grades[0].level, "grade_b": self.grades[1].level}
        return pd.DataFrame([row | grades | {"verdict": self.outcome}])

    def _sides(self) -> list[str]:
        scores = (self.difference.a, self.difference.b) if self.difference else (None, None)
        lines = [
            f"{side}  {name}: " + ("" if score is None else f"{self.metric} {score:.4f}, ") + f"grade {grade}"
            for side, name, score, grade in zip("AB", self.names, scores, self.grades, strict=True)
        ]
        return lines + [f"B - A: {self.difference}"] * bool(self.difference)

    def __repr__(self) -> str:
        table = self.parts.rename_axis(None).to_string(float_format="{:.4f}".format, na_rep="undefined")
        parts = [table] * (len(self.parts) > 0)
        return "\n".join([*self._sides(), *parts, *self.notes, self.reason, f"Verdict: {self.outcome}", *self._next()])

    def _next(self) -> list[str]:
        return [f"Next, as planned: {self.action}"] * bool(self.action)

    def _repr_html_(self) -> str:
        colour = COLOURS[self.outcome]
        sides, why, notes = (
            "<br>".join(escape(line) for text in texts for line in text.splitlines())
            for texts in (self._sides(), [self.reason, *self._next()], self.notes)
        )
        picture = _interval_svg(self.difference, colour) if self.difference else ""
        parts = self.parts.rename_axis(None).to_html(border=0, float_format="{:.4f}".format) * (len(self.parts) > 1)
        text = f"<p><strong>Verdict: {self.outcome}</strong><br>{why}</p><p>{sides}</p>{picture}{parts}<p><small>{notes}</small></p>"
        return f'<div class="verdict" style="border-left: 4px solid {colour}; padding-left: 0.8em">{text}</div>'


# %%
#| exporti
def _interval_svg(difference: Difference, colour: str) -> str:
    """The difference and its interval, on an axis with zero in the middle."""
    ends = difference.low, difference.delta, difference.high
    if not all(map(isfinite, ends)):
        return ""
    low, delta, high = (round(150 + 140 * end / (max(map(abs, ends)) or 1)) for end in ends)
    return (
        f'<svg width="300" height="40" role="img" font-size="11" fill="grey"><path d="M0 12H300M150 2V24" stroke="grey"/>'
        f'<path d="M{low} 12H{high}" stroke="{colour}" stroke-width="4"/><circle cx="{delta}" cy="12" r="5" fill="{colour}"/>'
        '<text y="36">B worse</text><text x="147" y="36">0</text><text x="300" y="36" text-anchor="end">B better</text></svg>'
    )


# %% [markdown]
# ## What `unresolved` means
#
# It does not mean equal. So the verdict says how large a gain this data could have shown, and what the observed one would need. A standard error falls
# with the root of the sample, so that is $n\,(\text{detectable}/\text{observed})^2$. The observed difference is itself noisy, so we give two figures and
# no more.


# %%
#| exporti
def _what_it_would_take(difference: Difference, cases: int) -> list[str]:
    if not difference.detectable > 0:
        return []
    said = [f"This data would show a true gain of {difference.detectable:.2g} or more, four times in five."]
    factor = max((difference.detectable / (difference.delta or np.nan)) ** 2, FEWEST_GROUPS / difference.groups)
    if factor < 1e4:
        needed = float(f"{ceil(factor * cases):.2g}")
        said += [
            f"The observed {difference.delta:+.4f}, if real, would need about {needed:,.0f} cases; there are {cases:,}."
        ]
    if difference.by_training:
        said += ["Training noise sets this width, so more cases alone will not do: train more seeds (`oof --seeds N`)."]
    return said


def judge(
    difference: Difference | None,
    grades: tuple[Grade, Grade],
    names: tuple[str, str] = ("A", "B"),
    metric: str = "score",
    mismatch: str | None = None,
    notes: Sequence[str] = (),
    cases: int = 0,
) -> Verdict:
    """The verdict on a paired difference. `mismatch` says why the two sides cannot be paired, if they cannot."""
    final_only = [f"{side} is {grade.level}" for side, grade in zip("AB", grades, strict=True) if not grade.held_out]
    outcome: Literal["better", "worse", "unresolved", "invalid"]
    if mismatch or difference is None or not isfinite(difference.delta):
        outcome, reason = "invalid", mismatch or f"The {metric} is undefined on these cases."
    elif final_only:
        outcome = "invalid"
        reason = f"Only held-out scores can show a gain, and the grade of {' and '.join(final_only)}."
    elif difference.groups < FEWEST_GROUPS:
        outcome = "unresolved"
        reason = (
            f"It takes {FEWEST_GROUPS} groups to rule out chance; by {difference.unit} there are {difference.groups}."
        )
    elif difference.low > 0:
        outcome, reason = "better", "The whole interval is above zero."
    elif difference.high < 0:
        outcome, reason = "worse", "The whole interval is below zero."
    else:
        outcome, reason = "unresolved", "The interval includes zero."
    if outcome == "unresolved" and difference:
        reason = "\n".join([reason, *_what_it_would_take(difference, cases or difference.groups)])
    return Verdict(outcome, reason, difference, grades, names, metric, tuple(notes))


# %%
from dataclasses import replace

sealed, seen = Grade("sealed", "embryo"), Grade("seen", "embryo")
gain = Difference(a=0.90, b=0.92, low=0.01, high=0.03, groups=8, unit="embryo", resamples=5000, undefined=0)
assert judge(gain, (sealed, sealed)).outcome == "better"
assert judge(gain, (sealed, seen)).outcome == "invalid"
assert judge(replace(gain, low=-0.01), (sealed, sealed)).outcome == "unresolved"
assert judge(replace(gain, groups=2), (sealed, sealed)).outcome == "unresolved"
judge(replace(gain, low=-0.01, high=0.05, detectable=0.04), (sealed, sealed), ("baseline", "candidate"))
