# %% [markdown]
# # Does `better` mean better?
#
# With no true difference, a verdict should be `better` or `worse` in at most 5% of trials, whatever a researcher ordinarily does. With a true one, it
# should say so. This benchmark measures both for the [comparison of arms](../evidence/11_comparison.ipynb), beside a paired bootstrap over cases alone,
# and checks DeLong's test against a peer.

# %% tags=["parameters"]
trials = 400
power_trials = 200
seeds = 15
resamples = 300

# %%
import os
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import PIL.Image
from MLstatkit import Delong_test
from scipy.special import expit, ndtr, ndtri

from cellmri.base.datasets import fetch_dataset
from cellmri.base.figures import figure
from cellmri.cells.metric import pooled_score
from cellmri.evidence.auc import auc_statistic, macro_auc
from cellmri.evidence.comparison import Arm, differences
from cellmri.evidence.delong import delong
from cellmri.evidence.ledger import consult
from cellmri.evidence.predictions import Predictions
from cellmri.evidence.provenance import Grade
from cellmri.evidence.reference import Reference
from cellmri.evidence.sample import sample
from cellmri.evidence.scores import compare_predictions
from cellmri.evidence.verdict import judge, paired_bootstrap

scratch = TemporaryDirectory()
os.environ["CELLMRI_CACHE"] = os.environ["CELLMRI_LEDGER"] = scratch.name
os.environ["CELLMRI_PROGRESS"] = "0"
SEALED = Grade("sealed", "patient")


def outcome(a, b, groups):
    return judge(differences(a, b, groups, resamples=resamples)[-1], (SEALED, SEALED)).outcome


def over_cases(a, b, groups):
    """The paired bootstrap alone, on each arm's mean."""
    first, second = (lambda counts, arm=arm: arm(counts)[:, -1] for arm in (a, b))
    found = paired_bootstrap(first, second, len(groups), "patient", np.random.default_rng(0), resamples)
    return judge(found, (SEALED, SEALED)).outcome


def false_rates(outcomes):
    """From (cellmri, cases only) outcomes of each trial."""
    wrong = 100 * np.isin(outcomes, ["better", "worse"]).mean(axis=0)
    return {"trials": len(outcomes), "cellmri, %": wrong[0].round(1), "cases only, %": wrong[1].round(1)}


# %% [markdown]
# ## Simulated models
#
# A model's score is a unit normal, moved up for the 30% of positives by what its true AUC needs; that is 0.8 unless a gain is planted. Any two models'
# errors correlate at 0.8. Two knees of one patient share half the variance of their errors and of what makes them positive. A run is five models, one for
# each fold. `luck` is the standard deviation of each model's own true AUC, and each also has an offset of its own, ten times that, which disturbs the
# pooled AUC. `seed_luck` is shared by all the folds of one seed.
#
# The grids read each interval from `resamples` resamples, where the commands take 5,000. With 400 trials, a rate near 5% is known to within two points.


# %%
def panel(rng, cases, knees=1, positives=0.3):
    """Labels, groups, and a function that draws one run's scores."""
    patient = np.arange(cases) // knees

    def normal():
        return (rng.normal(size=cases)[patient] + rng.normal(size=cases)) / np.sqrt(2)

    labels, shared = pd.DataFrame({"tear": ndtr(normal()) < positives}).astype(float), normal()

    def run(auc=0.8, luck=0.0):
        skill = np.sqrt(2) * ndtri(auc + rng.normal(0, luck, 5))[patient % 5]
        errors = np.sqrt(0.8) * shared + np.sqrt(0.2) * normal() + rng.normal(0, 10 * luck, 5)[patient % 5]
        return labels.mul(skill, axis=0).add(errors, axis=0)

    return labels, pd.Series(patient, name="patient"), run


def arms(seed, cases=1000, knees=1, positives=0.3, gain=0.0, luck=0.0, seed_luck=0.0, seeds=1, folds=True):
    rng = np.random.default_rng(seed)
    labels, patients, run = panel(rng, cases, knees, positives)
    groups = patients.drop_duplicates()

    def arm(auc):
        runs = [run(auc + rng.normal(0, seed_luck), luck) for _ in range(seeds)]
        return Arm(
            "", SEALED, [auc_statistic([one], labels, patients) for one in runs], folds=groups % 5 if folds else None
        )

    return arm(0.8), arm(0.8 + gain), groups


# %% [markdown]
# ## No true difference

# %%
settings = {
    "seed noise: none, 500 cases": {"cases": 500},
    "seed noise: luck 0.02": {"cases": 500, "luck": 0.02},
    "seed noise: luck 0.05": {"cases": 500, "luck": 0.05},
    "seed noise: 2 seeds, seed_luck 0.02": {"cases": 500, "luck": 0.01, "seed_luck": 0.02, "seeds": 2},
    "seed noise: 3 seeds, seed_luck 0.02": {"cases": 500, "luck": 0.01, "seed_luck": 0.02, "seeds": 3},
    "two knees a patient, 500 cases, tables": {"cases": 500, "knees": 2, "folds": False},
    "58 cases, tables": {"cases": 58, "folds": False},
    "58 cases, 15% positives, tables": {"cases": 58, "positives": 0.15, "folds": False},
    "58 cases, runs with luck 0.02": {"cases": 58, "luck": 0.02},
}
rates = {}
for name, options in settings.items():
    drawn = (arms(seed, **options) for seed in range(trials))
    rates[name] = false_rates([(outcome(*pair), over_cases(*pair)) for pair in drawn])

# %% [markdown]
# **The best of 20** goes through the ledger, as a user would: twenty equal tables are scored on 58 cases, and the best is then compared with an equal baseline.


# %%
def best_of_twenty(seed):
    labels, patients, run = panel(np.random.default_rng(seed), 58)
    reference, (base, *tried) = Reference(labels, "expert"), (Predictions(run()).declared() for _ in range(21))
    consult(reference, *tried)
    best = max(tried, key=lambda table: macro_auc(table.values, labels))
    plain = (Arm("", SEALED, [auc_statistic([table.values], labels, patients)]) for table in (base, best))
    return compare_predictions(base, best, reference).outcome, over_cases(*plain, patients)


rates["best of 20, 58 cases"] = false_rates([best_of_twenty(seed) for seed in range(trials // 2)])

# %% [markdown]
# **Six embryos** are simulated as counts, and scored by the tracking score. They differ in size (a factor of two is one standard deviation) and in
# difficulty. Each tracker has luck of its own on each embryo, and as a run in five folds, on each fold.


# %%
def embryos(seed, folds):
    rng = np.random.default_rng(seed)
    edges, hardness, fold = (3000 * 2 ** rng.normal(size=6)).astype(int), rng.normal(2.5, 0.5, 6), np.arange(6) % 5

    def tracker():
        skill = hardness + rng.normal(0, 0.15, 6) + folds * rng.normal(0, 0.15, 5)[fold]
        found = rng.binomial(edges, expit(skill)), edges, rng.binomial(edges // 50, expit(skill - 2)), edges // 50
        return Arm(
            "", SEALED, [lambda counts: pooled_score(counts @ np.column_stack(found))], folds=fold if folds else None
        )

    return tracker(), tracker(), pd.Series(range(6), name="embryo")


for name, folds in {"six embryos, runs": True, "six embryos, imported lineages": False}.items():
    drawn = (embryos(seed, folds) for seed in range(5 * trials))
    rates[name] = false_rates([(outcome(*pair), over_cases(*pair)) for pair in drawn])

# %% [markdown]
# **Real retraining.** One recipe is trained under many seeds on 1,000 **real** knee radiographs of 500 patients (Chen 2018, from the Osteoarthritis
# Initiative, graded by its readers), in five folds, and every pair of seeds is compared. The recipe is the cheapest that learns anything: the `small`
# encoder, 32 pixels, four epochs. That makes training noise large, which is the hard case. Pairs share their runs and their patients, so they are worth
# far fewer independent trials than their number. No ledger is consulted here, since its adjustment would hide the rate.

# %%
from cellmri.knee.cohorts import gather_cohort, split_cohort
from cellmri.knee.fitting import cross_validate
from cellmri.knee.recipes import knee_recipe
from cellmri.knee.simulation.scanner import Image, new_uid, write_series

source, data, rng = fetch_dataset("knee-xray"), Path(scratch.name, "xray"), np.random.default_rng(0)
knees = pd.read_csv(source / "labels.csv", index_col="image").rename_axis("study").sort_index()
frontal = np.array([[0, 1, 0], [0, 0, -0.875], [0.875, 0, 0]])
for name, knee in knees.iterrows():
    picture = np.asarray(PIL.Image.open(source / "images" / f"{name}.png").convert("L"))
    ids = {"StudyInstanceUID": new_uid(rng), "SeriesInstanceUID": new_uid(rng), "PatientID": knee["patient"]}
    image = Image(picture[None], np.array([-70.0, 0, 70]), frontal)
    write_series(data / name, image, ids | {"Laterality": knee["side"], "Modality": "DX"}, rng)
labels = (knees["kl_grade"] >= 2).astype(float).to_frame("OA")
labels.to_csv(data / "labels.csv")

cheap = "views.roles=coronal views.pixels=32 views.crop_mm=110 views.windows=1 train.epochs=4 train.batch=32 train.ema=0.8 train.average_last=1"
recipe = knee_recipe("knee-phantom", None, [f"knee-phantom.{setting}" for setting in cheap.split()])
cohort = gather_cohort(data, recipe)
split = split_cohort(cohort, 5)
runs = [cross_validate(cohort, replace(recipe, seed=seed), split) for seed in range(seeds)]

# %%
patients, fold_of = knees["patient"], runs[0].folds.groupby(knees["patient"]).first()
groups, scores = fold_of.index.to_series(), [auc_statistic([run.values], labels, patients) for run in runs]
for name, size in {"real retraining, one seed": 1, "real retraining, 3 seeds": 3}.items():
    real = [Arm("", SEALED, scores[at : at + size], folds=fold_of) for at in range(0, seeds, size)]
    rates[name] = false_rates([(outcome(a, b, groups), over_cases(a, b, groups)) for a, b in combinations(real, 2)])
print(pd.Series([macro_auc(run.values, labels) for run in runs]).agg(["min", "mean", "max", "std"]).round(3).to_dict())

# %% [markdown]
# The share of verdicts that are `better` or `worse`:

# %%
pd.DataFrame.from_dict(rates, orient="index")

# %% [markdown]
# ## Power
#
# The same **simulated** models on 1,000 cases, with a planted gain. Runs have a luck of 0.005. Bare tables are judged on cases alone. One seed of five
# folds must learn its training noise from five numbers, and pays for that; further seeds both measure the noise and average it away.

# %%
designs = {"tables": {"folds": False}, "runs, one seed": {"luck": 0.005}, "runs, 3 seeds": {"luck": 0.005, "seeds": 3}}
gains = [0.01, 0.02, 0.03, 0.04, 0.05]
power = pd.DataFrame(
    {
        name: [
            100 * np.mean([outcome(*arms(seed, gain=gain, **options)) == "better" for seed in range(power_trials)])
            for gain in gains
        ]
        for name, options in designs.items()
    },
    pd.Index(gains, name="true gain in AUC"),
)
with figure(size=(6, 3.4)) as (drawn, axes):
    axes.plot(power, marker="o", label=list(power))
    axes.axhline(80, color="0.6", linewidth=0.8, linestyle="--")
    axes.set(xlabel="true gain in AUC", ylabel="verdicts that are `better`, %", xticks=gains, ylim=(0, 102))
    axes.legend()
drawn

# %% [markdown]
# A gain of 0.03 is found four times in five between tables, and between runs of three seeds. Between runs of one seed it is **not**: there it takes a
# gain of about 0.04.
#
# An `unresolved` verdict names the gain that its data would show four times in five. The last row is the median of that figure, to be read against the
# 80% line.

# %%
claimed = {
    name: np.median([differences(*arms(seed, **options), resamples=resamples)[-1].detectable for seed in range(40)])
    for name, options in designs.items()
}
pd.concat([power.round(), pd.DataFrame(claimed, ["detectable gain, as claimed"]).round(3)])

# %% [markdown]
# ## DeLong's test against a peer
#
# MLstatkit implements the test independently. **Real** data: one network against twelve others and five sets of human reads, on 827 ECGs with six
# findings (Ribeiro et al. 2020). The reads are nearly all ties. Pairs with no variance, for which neither has a test, are left out.

# %%
folder = fetch_dataset("ecg-bank")
names = [f"{file.parent.name}/{file.stem}" for file in sorted(folder.glob("*/*.csv")) if file.stem != "model"]
reference, (first, *others) = sample(*names)
errors = []
for other in others:
    ours = delong(first, other, reference).query("error > 0")
    for finding, row in ours.iterrows():
        z, p = Delong_test(reference.labels[finding], first.values[finding], other.values[finding])[:2]
        errors.append((abs(z - row["delta"] / row["error"]), abs(p - row["p"])))
assert np.max(errors) < 1e-9
print("Largest difference over {} tests: {:.1e} in z, {:.1e} in p".format(len(errors), *np.max(errors, axis=0)))

# %% [markdown]
# The peer has no form for clustered cases. So that one is checked by its error rate, on **simulated** panels of 250 patients with two knees each and no
# true difference.


# %%
def rejects(seed):
    labels, patients, run = panel(np.random.default_rng(seed), 500, knees=2)
    a, b = Predictions(run()), Predictions(run())
    return delong(a, b, Reference(labels, groups=patients))["p"].item() < 0.05


print(f"p < 0.05 in {np.mean([rejects(seed) for seed in range(8 * trials)]):.1%} of {8 * trials:,} trials.")
