# %% [markdown]
# # How firm is a result?
#
# A [verdict](11_comparison.ipynb) gives one interval. These analyses look inside it: how much of it is cases and how much seeds, whether two changes
# interact, and whether a preference rests on one patient or on the choice of reference.
#
# A bootstrap asks what would happen with other patients and the same two models. Training again with another seed asks something else, and neither answers
# for the other. For a difference $D$ and training randomness $U$,
#
# $$\operatorname{Var}(D) = \underbrace{\mathbb E_U[\operatorname{Var}(D \mid U)]}_\text{cases}
# \;+ \underbrace{\operatorname{Var}_U(\mathbb E[D \mid U])}_\text{seeds}$$
#
# The first term is the mean of each seed's bootstrap variance, and the second is the variance of the seeds' differences. On one fixed panel the second also
# holds some case noise, so it errs on the large side.

# %%
#| default_exp evidence.repeats

# %%
#| exporti
from collections.abc import Mapping, Sequence
from itertools import combinations

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from cellmri.base.errors import InputError
from cellmri.evidence.auc import MACRO, Floats, auc_statistic, bootstrap_aucs, macro_auc, with_intervals
from cellmri.evidence.ledger import consult, looks_note
from cellmri.evidence.predictions import Predictions, counted
from cellmri.evidence.provenance import worst
from cellmri.evidence.reference import Reference, scores_for
from cellmri.evidence.scores import Seeds, Summary, cautions, context, grade_note, metric_of, seeds_of
from cellmri.evidence.verdict import Statistic

# %% [markdown]
# ## The mean over seeds
#
# A gain and an interaction are both signed sums of AUCs, averaged over $k$ seeds, with all tables scored on the same resamples. We give that
# mean two intervals. `low` to `high` is for these trained models. `low_all` to `high_all` is for the recipe: it adds $s^2_\text{seed}/k$ to
# the variance, and takes Student's $t$ with Welch's degrees of freedom, because three seeds say little about their own spread.


# %%
#| exporti
def _recipe_margin(case_variance: Floats, groups: int, seed_variance: Floats, seeds: int) -> Floats:
    total = case_variance + seed_variance / seeds
    doubt = case_variance**2 / max(groups - 1, 1) + (seed_variance / seeds) ** 2 / (seeds - 1)
    freedom = np.divide(total**2, doubt, out=np.ones_like(total), where=doubt > 0)
    return np.asarray(stdtrit(freedom, 0.975) * np.sqrt(total))


def _contrast(title: str, arms: Sequence[Seeds], signs: Sequence[int], reference: Reference, resamples: int) -> Summary:
    repeats = [seeds_of(arm) for arm in arms]
    seeds, findings = len(repeats[0]), list(reference.labels)
    if not seeds or any(len(arm) != seeds for arm in repeats):
        sizes = ", ".join(str(len(arm)) for arm in repeats)
        raise InputError(f"Give each arm one table for each seed, in the same order. They have {sizes}.")
    tables = [table for arm in repeats for table in arm]
    values = [scores_for(table, reference) for table in tables]
    found, draws, groups = bootstrap_aucs(values, reference.labels, reference.grouping, None, resamples)
    by_seed = np.einsum("a,asf->sf", signs, found.reshape(len(arms), seeds, -1))
    resampled = np.einsum("a,rasf->rsf", signs, draws.reshape(resamples, len(arms), seeds, -1))
    table = with_intervals({"estimate": by_seed.mean(axis=0)}, resampled.mean(axis=1), groups, findings)
    case_variance = np.mean([pd.DataFrame(resampled[:, seed]).var() for seed in range(seeds)], axis=0)
    table = table.assign(case_sd=np.sqrt(case_variance), seed_sd=np.nan, low_all=np.nan, high_all=np.nan)
    method = (
        f"low, high: 95% interval over cases by {reference.grouping.name} (n = {groups:,}), for these trained models."
    )
    notes = [method, "With one seed, the variance between seeds is unknown."]
    if seeds > 1:
        seed_variance = by_seed.var(axis=0, ddof=1)
        margin = _recipe_margin(pd.DataFrame(resampled.mean(axis=1)).var().to_numpy(), groups, seed_variance, seeds)
        ends = {"low_all": table["estimate"] - margin, "high_all": table["estimate"] + margin}
        table = table.assign(seed_sd=np.sqrt(seed_variance), **ends)
        each = ", ".join(f"{value:+.4f}" for value in by_seed[:, -1])
        notes[1] = f"low_all, high_all: over cases and {seeds} seeds, whose macro results were {each}."
    notes += cautions(pd.Series(found.max(axis=0), [*findings, MACRO]), table["lost"], reference, resamples)
    return Summary(table.drop(columns="lost"), context(title, reference, *tables), tuple(notes))


# %%
#| exporti
def seed_difference(control: Seeds, candidate: Seeds, reference: Reference, *, resamples: int = 2000) -> Summary:
    """Candidate minus control, paired seed by seed: the mean `estimate`, `case_sd` apart from `seed_sd`, and both intervals."""
    title = f"{metric_of(reference)} of the candidate minus the control"
    return _contrast(title, [control, candidate], [-1, 1], reference, resamples)


# %% [markdown]
# A simulated recipe whose luck in training is larger than its true gain, which is nil. Over cases alone, these three seeds look like a finding.

# %%
import os
from tempfile import TemporaryDirectory

scratch = TemporaryDirectory()
os.environ["CELLMRI_LEDGER"] = scratch.name

rng = np.random.default_rng(0)
labels = pd.DataFrame({"ACL": rng.random(600) < 0.3}).rename_axis("study")
panel, difficulty = Reference(labels, "expert", "panel"), rng.normal(size=labels.shape)


def trained(skill):
    return Predictions(skill * labels + difficulty + rng.normal(0, 0.1, labels.shape)).declared()


found = seed_difference([trained(1.2) for _ in range(3)], [trained(1.2 + luck) for luck in (0.3, -0.1, 0.15)], panel)
macro = found.table.loc["macro"]
assert macro["low_all"] < 0 < macro["low"] and macro["seed_sd"] > 3 * macro["case_sd"]
found

# %% [markdown]
# ## Does one change need the other?
#
# A better report reader may help only when it is also shown more slices. With $S_{ab}$ the score with the first change at $a$ and the second at $b$,
#
# $$I = (S_{11} - S_{10}) - (S_{01} - S_{00})$$
#
# is zero when their effects simply add. Four displayed scores give $I$ but no interval; four tables give both. AUC flattens toward 1, so two real
# gains on a strong model show a slightly negative $I$ on that account alone.


# %%
#| exporti
def interaction(
    *, neither: Seeds, first: Seeds, second: Seeds, both: Seeds, reference: Reference, resamples: int = 2000
) -> Summary:
    """The two-by-two contrast of two changes. Each cell is one table, or one for each seed."""
    title = f"Interaction in {metric_of(reference)}: (both - first) - (second - neither)"
    return _contrast(title, [neither, first, second, both], [1, -1, -1, 1], reference, resamples)


# %%
found = interaction(neither=trained(1), first=trained(1), second=trained(1), both=trained(1.4), reference=panel)
assert found.table.loc["macro", "low"] > 0
found

# %% [markdown]
# ## How fragile is a preference?
#
# With nine positives, one doubtful study can decide between two models. Three quick checks show whether a preference rests on a single group, on a lucky
# half of the panel, or on the choice of reference. None of them adds cases, and none undoes earlier tuning on the same panel.
#
# Leaving out one group, or half of them, gives resamples whose counts are 0 or 1, so the bootstrap's statistic serves as it is.


# %%
#| exporti
def _macro_gain(a: Predictions, b: Predictions, reference: Reference) -> Statistic:
    both = auc_statistic([scores_for(a, reference), scores_for(b, reference)], reference.labels, reference.grouping)

    def gain(counts: Floats) -> Floats:
        return np.asarray(np.diff(both(counts)[:, :, -1])[:, 0])

    return gain


# %%
#| exporti
def leave_one_out(a: Predictions, b: Predictions, reference: Reference) -> Summary:
    """The macro gain `delta` of `b` over `a` without each group, and its `shift` from the full result, largest first."""
    gain, names = _macro_gain(a, b, reference), pd.Index(sorted(set(reference.grouping)), name=reference.grouping.name)
    everyone = np.arange(len(names))
    whole = gain(np.ones((1, len(names))))[0]
    batches = np.array_split(everyone, len(names) // 256 + 1)
    deltas = np.concatenate([gain((everyone != omitted[:, None]).astype(float)) for omitted in batches])
    table = pd.DataFrame({"delta": deltas, "shift": deltas - whole}, index=names)
    table = table.sort_values("shift", key=abs, ascending=False, kind="stable")
    deciding = table.index[table["delta"].notna() & (np.sign(table["delta"].round(12)) != np.sign(round(whole, 12)))]
    ends = f"{table['delta'].min():+.4f} to {table['delta'].max():+.4f}"
    turned = f"its sign rests on {counted(deciding, 'group')}" if len(deciding) else "its sign never changes"
    notes = [f"Leaving out one {names.name}, the gain of {whole:+.4f} runs from {ends}; {turned}."]
    if len(lost := table.index[table["delta"].isna()]):
        notes += [f"A class is lost, and the gain undefined, without {counted(lost, 'group')}."]
    title = f"Macro {metric_of(reference)} of {b.name} minus {a.name}, without each {names.name}"
    return Summary(table, context(title, reference, a, b), tuple(notes))


# %% [markdown]
# A half split rehearses a decision: pick the winner on one half, and see what that choice earns on the other. The two halves share one panel, so where the
# overall difference is nil, one half's luck is the other's misfortune and they nearly always disagree.


# %%
#| exporti
def half_splits(
    a: Predictions, b: Predictions, reference: Reference, *, splits: int = 1000, rng: np.random.Generator | None = None
) -> Summary:
    """The macro gain of `b` over `a` on the `first` and `second` half of each random split of the groups."""
    gain, groups, rng = _macro_gain(a, b, reference), reference.grouping.nunique(), rng or np.random.default_rng(0)
    halves = rng.permuted(np.tile(np.arange(groups) % 2.0, (splits, 1)), axis=1)
    table = pd.DataFrame({"first": gain(halves), "second": gain(1 - halves)}).rename_axis("split")
    first, second = table.dropna().round(12).T.to_numpy()
    lost = splits - len(first)
    notes = [f"{lost:,} of {splits:,} half splits lost a class and were left out."] if lost else []
    if len(first):
        agree, seen, kept = np.mean(first * second > 0), np.abs(first).mean(), np.mean(np.sign(first) * second)
        notes += [
            f"Both halves prefer the same model in {agree:.0%} of {len(first):,} splits. "
            f"The winner of one half leads there by {seen:.4f}, and on the other by {kept:+.4f}."
        ]
    title = f"Macro {metric_of(reference)} of {b.name} minus {a.name}, on random halves"
    return Summary(table, context(title, reference, a, b), tuple(notes))


# %% [markdown]
# On this simulated panel of 58, the candidate is slightly worse everywhere, but rescues one positive that the baseline missed badly.

# %%
from cellmri.base.figures import figure

rng = np.random.default_rng(0)
labels = pd.DataFrame({"MCL": np.arange(58) < 9}, index=pd.Index([f"s{at:02}" for at in range(58)], name="study"))
old = 1.5 * labels + rng.normal(size=labels.shape)
new = old - 0.1 * labels
old.loc["s03"], new.loc["s03"] = -3, 3
baseline, candidate, panel = Predictions(old, "baseline"), Predictions(new, "candidate"), Reference(labels, "expert")

without, halves = leave_one_out(baseline, candidate, panel), half_splits(baseline, candidate, panel)
assert without.table.index[0] == "s03" and without.table["delta"].iloc[0] < 0 < without.table["delta"].iloc[1:].min()
assert not (halves.table.prod(axis=1, skipna=False) > 0).any()
print(*without.notes, *halves.notes, sep="\n")
with figure(1, 2, size=(8, 2.8)) as (drawn, (left, right)):
    left.bar(range(58), without.table["delta"].sort_index())
    left.set(xlabel="study left out", ylabel="gain in AUC")
    right.scatter(halves.table["first"], halves.table["second"], s=4)
    right.set(xlabel="gain on one half", ylabel="gain on the other")
    right.axhline(0, color="black", linewidth=0.8)
    right.axvline(0, color="black", linewidth=0.8)
drawn

# %% [markdown]
# ## Would another reference choose differently?
#
# A large reference made from reports is only a good selector if it orders models as the experts would. Spearman's correlation sums that up,
# and we also count the pairs of models whose order is reversed. Mind the range: a few weak models make any two references agree, and say
# nothing about the close calls.


# %%
#| exporti
def rank_agreement(models: Sequence[Predictions], references: Mapping[str, Reference]) -> Summary:
    """Each model's macro AUC on each named reference. The notes give the rank agreement of each pair of references."""
    if not models or not references:
        raise InputError("Rank agreement needs models and references.")
    scores = {
        name: [macro_auc(scores_for(model, reference), reference.labels) for model in models]
        for name, reference in references.items()
    }
    table, notes = pd.DataFrame(scores, index=pd.Index([model.name for model in models], name="model")), []
    for one, other in combinations(references, 2):
        gaps = [np.subtract.outer(scores[name], scores[name]).round(12) for name in (one, other)]
        spearman = table[[one, other]].round(12).corr("spearman").iloc[0, 1]
        notes += [
            f"{one} and {other}: Spearman {'undefined' if np.isnan(spearman) else f'{spearman:+.2f}'}; "
            f"{(gaps[0] * gaps[1] < 0).sum() // 2} of {len(models) * (len(models) - 1) // 2} pairs of models are reversed."
        ]
    named = [
        f"Reference {name}: {reference}, macro {metric_of(reference)}. {looks_note(consult(reference, *models))}"
        for name, reference in references.items()
    ]
    return Summary(table, (*named, grade_note(worst(model.grade for model in models))), tuple(notes))


# %% [markdown]
# Five simulated models lean more and more on the site. The reports share that habit, and so rank them the wrong way round.

# %%
disease, site = rng.normal(size=(2, 3000))
experts = Reference(pd.DataFrame({"PF OA": disease > 0.5}), "expert", "reads")
reports = Reference(pd.DataFrame({"PF OA": disease + site > 0.5}), "report-derived", "reports")
seen = disease + rng.normal(0, 0.5, 3000)
models = [Predictions(pd.DataFrame({"PF OA": seen + lean * site}), f"lean {lean}") for lean in (0, 0.2, 0.4, 0.6, 0.8)]
agreement = rank_agreement([model.declared() for model in models], {"experts": experts, "reports": reports})
assert "Spearman -1.00; 10 of 10" in agreement.notes[0]
agreement
