# %% [markdown]
# # Promotion gates
#
# A positive out-of-fold gain is not yet a reason to ship a change. It may be luck, come from one case, hide a loss in one group, or have been
# measured on something that the change had seen. A *gate* is one such doubt, put as a question with a limit that was fixed beforehand.
# A change is *promoted* only if it passes them all.
#
# This notebook has the runner, and the gates that any task can use. Each task adds its own.

# %%
#| default_exp evidence.gates

# %%
#| exporti
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from html import escape

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cellmri.base.errors import first_few
from cellmri.evidence.provenance import Grade
from cellmri.evidence.verdict import FEWEST_GROUPS, Statistic, Verdict, paired_bootstrap

ROUNDING = 1e-12  # A difference of two equal scores can be this far from zero.

# %% [markdown]
# ## The runner
#
# Every gate is run, even after one has failed: the table should say all that is wrong.


# %%
#| exporti
@dataclass(frozen=True)
class GateResult:
    """What one gate measured, what it needed, and what that means in words."""

    passed: bool
    figure: float
    needed: str
    reason: str


@dataclass(frozen=True, repr=False)
class Promotion:
    """The result of each gate, by name."""

    gates: Mapping[str, GateResult]

    @property
    def failed(self) -> list[str]:
        return [name for name, result in self.gates.items() if not result.passed]

    @property
    def promoted(self) -> bool:
        return bool(self.gates) and not self.failed

    @property
    def outcome(self) -> str:
        return "promoted" if self.promoted else f"refused by {', '.join(self.failed) or 'the lack of any gate'}"

    def table(self) -> pd.DataFrame:
        """A row for each gate: `gate`, `passed`, `figure`, `needed`, `reason`."""
        return pd.DataFrame([{"gate": name, **asdict(result)} for name, result in self.gates.items()])

    def __repr__(self) -> str:
        lines = [
            f"{'pass' if found.passed else 'FAIL'}  {name:<16}{found.figure:>8.4f}  {found.needed:<10} {found.reason}"
            for name, found in self.gates.items()
        ]
        return "\n".join([*lines, f"Gates: {self.outcome}"])

    def _repr_html_(self) -> str:
        table = self.table().replace({"passed": {True: "pass", False: "FAIL"}})
        rows = table.to_html(index=False, border=0, float_format="{:.4f}".format, na_rep="", classes="gates reasons")
        return f"{rows}<p><strong>Gates: {escape(self.outcome)}</strong></p>"


def run_gates(gates: Mapping[str, Callable[[], GateResult]]) -> Promotion:
    """Run each gate in turn."""
    return Promotion({name: gate() for name, gate in gates.items()})


# %% [markdown]
# ## A change, case by case
#
# As in the bootstrap, a score is a function of how often each case counts. So "only this embryo" and "without the two best videos" are just
# rows of zeros and ones, and the pooled score is recomputed exactly for each.


# %%
#| exporti
@dataclass(frozen=True)
class Change:
    """Scores `before` and `after`, over `cases`: a column for each unit, of which the last names the case."""

    cases: pd.DataFrame
    before: Statistic = field(repr=False)
    after: Statistic = field(repr=False)

    @property
    def unit(self) -> str:
        return str(self.cases.columns[-1])

    def gains(self, counts: NDArray[np.float64]) -> NDArray[np.float64]:
        gains = self.after(counts) - self.before(counts)
        return np.where(np.abs(gains) < ROUNDING, 0.0, gains)

    @property
    def gain(self) -> float:
        return float(self.gains(np.ones((1, len(self.cases))))[0])

    def gain_by(self, unit: str) -> pd.Series:
        groups, group = np.unique(self.cases[unit].to_numpy(), return_inverse=True)
        return pd.Series(self.gains(np.eye(len(groups))[:, group]), groups)


def gain_gate(change: Change, least: float) -> GateResult:
    """The pooled score must rise."""
    everyone = np.ones((1, len(change.cases)))
    reason = f"The pooled score goes from {change.before(everyone)[0]:.4f} to {change.after(everyone)[0]:.4f}."
    return GateResult(change.gain > least, change.gain, f"> {least:g}", reason)


def no_loser_gate(change: Change, unit: str, most_lost: float) -> GateResult:
    """No group may pay for the others' gain."""
    gains = change.gain_by(unit).dropna().sort_values()
    losers = gains.index[gains < -most_lost]
    reason = f"The score falls in {unit} {first_few(losers)}." if len(losers) else f"No {unit} of {len(gains)} loses."
    return GateResult(len(gains) > 0 and not len(losers), float(gains.min()), f">= {0 - most_lost:g}", reason)


# %% [markdown]
# ## Spread and stability
#
# To see whether a few cases carry the gain, we leave out the case whose absence hurts most, then the next, and see what share of the gain is
# left. An even gain keeps all of it. A minority at most is left out, so that three cases can still pass.


# %%
#| exporti
def spread_gate(change: Change, dropped: int, least_kept: float) -> GateResult:
    """The gain must survive the loss of the cases that contribute most."""
    count = len(change.cases)
    kept, left = np.ones(count), change.gain
    for _ in range(min(dropped, (count - 1) // 2)):
        without = np.where(kept > 0, change.gains(kept * (1 - np.eye(count))), np.nan)
        best = int(np.nan_to_num(without, nan=np.inf).argmin())
        kept[best], left = 0, float(without[best])
    if not change.gain > 0:
        return GateResult(False, np.nan, f">= {least_kept:g}", "There is no gain to spread.")
    names = first_few(change.cases[change.unit][kept == 0]) or "none"
    reason = f"This share of the gain is left without the best {change.unit}s ({names})."
    return GateResult(
        left > 0 and left >= least_kept * change.gain, max(0.0, left / change.gain), f">= {least_kept:g}", reason
    )


def bootstrap_gate(change: Change, rng: np.random.Generator, resamples: int) -> GateResult:
    """The paired interval of the pooled score must lie above zero."""
    found = paired_bootstrap(change.before, change.after, len(change.cases), change.unit, rng, resamples)
    enough = found.groups >= FEWEST_GROUPS
    reason = f"The gain is {found}." + ("" if enough else f" It takes {FEWEST_GROUPS} to rule out chance.")
    return GateResult(enough and found.low > ROUNDING, found.low, "> 0", reason)


def verdict_gate(verdict: Verdict) -> GateResult:
    """Between two trained runs, the gain must also outlast training noise and choosing."""
    low = verdict.difference.low if verdict.difference else np.nan
    return GateResult(
        verdict.outcome == "better", low, "> 0", f"The verdict is {verdict.outcome}. {verdict.reason.splitlines()[0]}"
    )


def sign_gate(change: Change, least_share: float) -> GateResult:
    """Most of the cases that change must change for the better."""
    gains = change.gain_by(change.unit)
    up, down = int((gains > 0).sum()), int((gains < 0).sum())
    share = up / (up + down) if up + down else np.nan
    reason = f"By {change.unit}: {up} better, {down} worse, {len(gains) - up - down} unchanged."
    return GateResult(share >= least_share, share, f">= {least_share:g}", reason)


# %% [markdown]
# ## Separation
#
# The grade covers everything upstream, such as an epoch chosen on the scored fold. The roles cover the change itself: in each round, the groups
# that fit it, those that set its thresholds and those that judge it must not overlap.


# %%
#| exporti
def separation_gate(grade: Grade, rounds: Sequence[Mapping[str, Sequence[str]]]) -> GateResult:
    """The score must be held out, and no group may play two roles in one round."""
    listed = [pd.Series([group for groups in roles.values() for group in set(groups)]) for roles in rounds]
    shared = sorted({group for groups in listed for group in groups[groups.duplicated()]})
    reason = f"The grade is {grade}." + (f" {first_few(shared)} played two roles at once." if shared else "")
    faults = len(shared) + (not grade.held_out)
    return GateResult(not faults, faults, "= 0", reason)


# %% [markdown]
# Twelve **simulated** videos of two embryos. The mean gain is positive, but it is all in one video, and the second embryo loses a little.

# %%
cases = pd.DataFrame({"embryo": list("aaaaaabbbbbb"), "video": [f"v{number}" for number in range(12)]})
old = np.linspace(0.7, 0.9, 12)
new = old + np.array([0.3, *[0.001] * 5, *[-0.001] * 6])
change = Change(
    cases, lambda counts: counts @ old / counts.sum(axis=1), lambda counts: counts @ new / counts.sum(axis=1)
)
promotion = run_gates(
    {
        "gain": lambda: gain_gate(change, 0),
        "embryos": lambda: no_loser_gate(change, "embryo", 0),
        "spread": lambda: spread_gate(change, 2, 0.25),
        "separation": lambda: separation_gate(Grade("sealed", "embryo"), [{"fit": ["a"], "evaluation": ["b"]}]),
    }
)
assert promotion.failed == ["embryos", "spread"]
promotion
