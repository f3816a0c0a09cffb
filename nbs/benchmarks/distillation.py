# %% [markdown]
# # Distillation: a leaky teacher, and two controls
#
# Everything here is **simulated**. The phantom's reports are read by the rule reader, so the targets have its omissions, mild findings and strong
# site habits. Every arm has the same split, seeds and pretrained start, and the teacher's share is the default 0.4.
#
# | Arm | Targets |
# |---|---|
# | plain | The reports. |
# | sealed teacher | Mixed with the plain model's opinions of its own training studies. |
# | global teacher | Mixed with the out-of-fold table, whose rows for the training fold come from a model of the local one. |
# | smoothing | Mixed with each finding's mean. |
# | equal budget | The reports, for twice the epochs. |

# %% tags=["parameters"]
out = "."
seeds = 3
phantom = ""  # The folder of this same phantom, if it has been written already.

# %%
import os
import time
import warnings
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
from scipy.special import expit

from cellmri.base.tables import write_table
from cellmri.evidence.auc import macro_auc
from cellmri.evidence.predictions import Predictions, write_predictions
from cellmri.evidence.provenance import Origin
from cellmri.evidence.reference import Reference, read_reference
from cellmri.evidence.repeats import seed_difference
from cellmri.evidence.scores import compare_predictions
from cellmri.knee.cohorts import gather_cohort, split_cohort
from cellmri.knee.fitting import fit_model
from cellmri.knee.phantom import write_phantom
from cellmri.knee.recipes import knee_recipe
from cellmri.knee.train.distillation import DistilSettings
from cellmri.knee.train.initialisation import StartSettings

out, scratch = Path(out).absolute(), TemporaryDirectory()
os.chdir(scratch.name)
os.environ["CELLMRI_LEDGER"] = scratch.name
os.environ.setdefault("CELLMRI_CACHE", scratch.name)
data = Path(phantom or write_phantom("data", 600, test_studies=0, experts=0, habits=2.5, pixels=48, seed=11))
recipe = knee_recipe("knee-quick")
cohort = gather_cohort(data, recipe)

# %% [markdown]
# Two fifths of the patients make the start, from their reports; without one, the luck of a seed would swamp every difference. One fifth fine-tune it for
# three epochs, and one fifth are the *local* validation fold. The last, the *new* patients, are seen by no model at all. They tell a leak, which shows only
# on the local fold, from a real gain.

# %%
split = split_cohort(cohort, 5)
training, local, new = (split[split["fold"] == fold] for fold in range(3))
earlier = split[split["fold"] > 2]
start = fit_model(cohort, replace(recipe, train=replace(recipe.train, epochs=12)), earlier, name="start")
start.predictor.save(Path("start"))
cohort = replace(cohort, studies=cohort.studies.drop(earlier["study"]))
recipe = replace(recipe, start=StartSettings(run="start", parts="all"), train=replace(recipe.train, epochs=3))
truth, patients = read_reference(data / "truth.csv").labels, cohort.studies["patient"]
references = {
    "local, reports": Reference(cohort.weak.reference.loc[local["study"]], "report-derived", groups=patients),
    "local, truth": Reference(truth.loc[local["study"]], "expert", groups=patients),
    "new, reports": Reference(cohort.weak.reference.loc[new["study"]], "report-derived", groups=patients),
    "new, truth": Reference(truth.loc[new["study"]], "expert", groups=patients),
}


def predicted(model, cases):
    logits = model.network.logits({study: cohort.views[study] for study in cases["study"]})
    return Predictions(expit(logits), model.provenance.name, Origin.of("patient", [(model.provenance, cases)]))


def trained(name, seed, cases=training, **distil):
    return fit_model(cohort, replace(recipe, seed=seed, distil=DistilSettings(**distil)), cases, name=name).predictor


def all_arms(seed):
    plain, other_fold = trained("plain", seed), trained("the other fold", seed, local)
    plain.save(Path("plain"))
    rows = predicted(other_fold, training), predicted(plain, local)
    origin = Origin("patient", rows[0].origin.parts + rows[1].origin.parts)
    write_predictions(Predictions(pd.concat(part.values for part in rows), origin=origin), "oof.csv")
    return [
        plain,
        trained("sealed teacher", seed, teacher="plain"),
        trained("global teacher", seed, teacher="oof.csv"),
        trained("smoothing", seed, teacher="self", control="smoothing"),
        trained("equal budget", seed, teacher="self", control="budget"),
    ]


start, arms = time.process_time(), {}
with warnings.catch_warnings(record=True) as flags:
    for model in (model for seed in range(seeds) for model in all_arms(seed)):
        for part, cases in (("local", local), ("new", new)):
            arms.setdefault((model.provenance.name, part), []).append(predicted(model, cases))
print(
    f"{len(training)} studies train, {len(local)} are local and {len(new)} new; {time.process_time() - start:.0f} CPU seconds"
)

# %% [markdown]
# ## Mean macro AUC over the seeds

# %%
names = list(dict.fromkeys(name for name, _ in arms))
rows = [
    (name, arms[name, "local"][0].grade.level, scored, seed, macro_auc(predictions.values, reference.labels))
    for name in names
    for scored, reference in references.items()
    for seed, predictions in enumerate(arms[name, scored.split(",")[0]])
]
results = pd.DataFrame(rows, columns=["arm", "local grade", "scored", "seed", "auc"])
write_table(results, out / "distillation.csv")
results.pivot_table("auc", ["arm", "local grade"], "scored", sort=False).round(4)

# %% [markdown]
# ## The global teacher is flagged unasked
#
# Nothing above told the student that its table was leaky. This is what fitting it said, and what a comparison says.

# %%
verdict = compare_predictions(
    arms["sealed teacher", "local"][0], arms["global teacher", "local"][0], references["local, reports"]
)
assert verdict.outcome == "invalid" and verdict.grades[0].level == "sealed"
print(*{str(flag.message) for flag in flags}, verdict.reason, " <- ".join(verdict.grades[1].chain[:-1]), sep="\n")

# %% [markdown]
# ## Paired differences
#
# `low` to `high` is the 95% interval over patients, for the mean of these seeds. `low_all` to `high_all` adds the variation between seeds.


# %%
def difference(a, b, scored):
    part = scored.split(",")[0]
    return seed_difference(arms[a, part], arms[b, part], references[scored]).table.loc["macro"]


questions = [("sealed teacher", "global teacher", scored) for scored in references]
questions += [
    (control, "sealed teacher", scored)
    for control in ("plain", "smoothing", "equal budget")
    for scored in ("local, truth", "new, truth")
]
pd.DataFrame({(f"{b} - {a}", scored): difference(a, b, scored) for a, b, scored in questions}).T.round(4)
