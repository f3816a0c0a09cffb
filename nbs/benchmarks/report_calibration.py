# %% [markdown]
# # Calibration, from no experts up
#
# Does [calibration](../knee/09_labels/01_calibration.ipynb) give better probabilities for real human reads? And can too few experts do harm?

# %%
import numpy as np
import pandas as pd

from cellmri.base.datasets import fetch_dataset
from cellmri.evidence.folds import assign_folds
from cellmri.evidence.reference import read_reference
from cellmri.evidence.verdict import paired_bootstrap
from cellmri.knee.diagnostics import compare_targets
from cellmri.knee.labels.targets import Targets
from cellmri.knee.supervision import TargetSettings, held_out_targets

# %% [markdown]
# ## Real reads
#
# **Real** data: residents and students read 827 ECGs for six findings (Ribeiro et al. 2020). They are not knees, but they are what calibration is for: a
# cheap read, and an expert's answer. The baseline maps each read to 0.05 or 0.95. Each method starts from that, is fitted on four folds, and is scored on the
# fifth. The figures are held-out log losses; the interval is a paired bootstrap over exams.

# %%
ecg, rng = fetch_dataset("ecg-bank"), np.random.default_rng(0)
truth = read_reference(ecg / "truth.csv").labels
split = assign_folds(pd.DataFrame({"study": truth.index}), "study", 5, rng)


def mean_loss(targets):
    by_exam = -np.log(targets.value.where(truth == 1, 1 - targets.value)).mean(axis=1).to_numpy()
    return lambda counts: counts @ by_exam / len(truth)


losses = {}
for readers in ("cardiology_residents", "emergency_residents", "medical_students"):
    tables = {"0.05 and 0.95": Targets.of(0.05 + 0.9 * read_reference(ecg / "readers" / f"{readers}.csv").labels)}
    for method in ("groups", "temperature", "prevalence", "isotonic"):
        tables[method] = held_out_targets(tables["0.05 and 0.95"], truth, split, TargetSettings(calibration=method))
    losses[readers] = compare_targets(tables, truth)["log_loss"]
    gain = paired_bootstrap(mean_loss(tables["0.05 and 0.95"]), mean_loss(tables["groups"]), len(truth), "exam", rng)
    assert gain.delta < 0
    print(f"{readers}, groups minus baseline: {gain}")
pd.DataFrame(losses).T.round(4)

# %% [markdown]
# Findings are rare here, so most of the gain is in learning that a negative read is right far more often than 95% of the time.
#
# ## From no experts up
#
# Each method is fitted on a few experts and scored on cases that no panel holds, and each point is the mean of three random panels. On the left are the
# **real** reads of the students. In the middle are
# **simulated** knee reports as the rules read them, with experts who differ from the reporters near the line. On the right is the worst case, a
# **simulated** reader whose probabilities are already exactly right, so that any move is a loss.

# %%
from cellmri.base.figures import figure
from cellmri.knee.dictation import dictate
from cellmri.knee.findings import FINDINGS
from cellmri.knee.labels.calibration import fit_calibration
from cellmri.knee.supervision import weak_labels

rng = np.random.default_rng(0)
grades = pd.DataFrame(rng.choice(4, (500, 12), p=[0.5, 0.2, 0.2, 0.1]), columns=FINDINGS).rename(index=str)
as_read = weak_labels(TargetSettings(), reports=grades.apply(lambda row: dictate(row, "en", rng), axis=1)).targets
panels = {
    "Real ECG reads": (tables["0.05 and 0.95"], truth),
    "Simulated reports": (as_read, (grades + rng.normal(0, 0.5, grades.shape) > 1.5).astype(float)),
    "A reader that is right": (as_read, (as_read.value > rng.random(grades.shape)).astype(float)),
}


def held_out_loss(targets, expert, method, size):
    panel = expert[:150].sample(size, random_state=rng)
    value = fit_calibration(targets, panel, method)(targets).value if size else targets.value
    return -np.log(value.where(expert == 1, 1 - value))[150:].mean(axis=None)


sizes, methods = [0, 2, 8, 20, 58], ["groups", "temperature", "prevalence", "isotonic"]
curves = pd.DataFrame(
    {
        (name, method): [np.mean([held_out_loss(*data, method, size) for _ in range(3)]) for size in sizes]
        for name, data in panels.items()
        for method in methods
    },
    pd.Index(sizes, name="experts"),
)
with figure(1, 3, size=(10, 3)) as (drawn, axes):
    for panel, name in zip(axes, panels, strict=True):
        panel.plot(range(len(sizes)), curves[name], marker="o", markersize=3, label=methods)
        panel.axhline(curves[name].iloc[0, 0], color="0.6", linestyle="--", linewidth=1, label="none")
        panel.set(title=name, xlabel="expert cases", xticks=range(len(sizes)), xticklabels=sizes)
    axes[0].set(ylabel="held-out log loss")
    axes[0].legend()
drawn

# %%
harm = (curves - curves.loc[0]).max(axis=None)
assert harm < 0.02
print(f"The worst rise of log loss over no calibration: {harm:.4f}")
curves.T.round(3)
