# %% [markdown]
# # Calibrated targets: do they help?
#
# Does a student that is trained on [calibrated](../knee/09_labels/01_calibration.ipynb) targets beat one that is trained on the reports' literal words?
# Whether the targets themselves get better is [measured apart](report_calibration.ipynb).

# %% tags=["parameters"]
studies = 240
experts = 58
folds = 3

# %%
import os
from pathlib import Path
from tempfile import TemporaryDirectory

from cellmri.app.knee_oof import matched_students
from cellmri.evidence.reference import read_reference
from cellmri.knee.diagnostics import compare_targets, plot_reliability
from cellmri.knee.phantom import write_phantom

scratch = Path((folder := TemporaryDirectory()).name)
os.environ["CELLMRI_LEDGER"] = os.environ["CELLMRI_CACHE"] = folder.name

# %% [markdown]
# ## Matched students
#
# **Simulated** data. The phantom's reports describe low-grade findings, hedge and leave things out, and two of its three sites have habits. The literal
# targets are 1 for any mention and 0 otherwise. The calibrated ones are the rule reader's probabilities, with group shifts fitted on each fold's training
# experts. This is `cellmri knee students DATA --truth DATA/truth.csv --recipe knee-quick`, at one seed. `truth.csv` is the simulator's own answer for every
# study, which no real data set has.

# %%
data = write_phantom(scratch / "phantom", studies=studies, test_studies=0, experts=experts)
matched = matched_students(data, scratch / "run", truth=[data / "truth.csv"], recipe="knee-quick", folds=folds)
print(f"A: {matched.names[0]}, B: {matched.names[1]}. Macro AUC, out of fold.")
matched.summary()

# %% [markdown]
# The targets themselves, against the simulator's truth. "As read" is the reader's probabilities before calibration. The students' difference is due to
# both steps together: respecting the rubric, and then calibrating. It is one seed, and the interval is over patients, not over seeds.

# %%
literal, calibrated = matched.students
tables = {
    "literal": literal.held_out_targets(),
    "as read": calibrated.cohort.weak.targets,
    "calibrated": calibrated.held_out_targets(),
}
known = read_reference(data / "truth.csv").labels
compare_targets(tables, known).round(3)

# %%
plot_reliability(tables, known)

# %% [markdown]
# Calibration makes the targets much closer to the truth, but the students' gain stays unresolved at this size. The plot's "experts" are here the
# simulator's truth.
