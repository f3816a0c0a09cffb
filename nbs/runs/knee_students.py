# %% [markdown]
# # Matched students
#
# One student was trained twice, with the same folds, seed and number of steps, on two tables of targets. For research, not for patient care.

# %% tags=["parameters"]
run = "run"

# %%
from IPython.display import display

from cellmri.knee.analysis.students import MatchedStudents
from cellmri.knee.diagnostics import compare_targets, gradient_changes, plot_reliability

matched = MatchedStudents(run)
matched.train()
cohort = matched.students[0].cohort
print(f"A: {matched.names[0]}\nB: {matched.names[1]}\n{cohort}")
if cohort._simulated:
    print("SIMULATED data: every figure below is of the phantom, and says nothing about patients.")

# %% [markdown]
# ## Did B teach better?
#
# A reference made from a table favours that table's student. The experts' is the fair one, but small.

# %%
display(matched.summary())
for name, verdict in matched.verdicts.items():
    print(f"Against {name}:\n{verdict}\n")

# %% [markdown]
# ## The targets themselves
#
# Against the experts. Each study's targets are calibrated, where they are at all, on the other folds' experts.

# %%
tables = {name: student.held_out_targets() for name, student in zip(matched.names, matched.students, strict=True)}
if len(cohort.expert):
    display(compare_targets(tables, cohort.expert).round(3), plot_reliability(tables, cohort.expert))

# %% [markdown]
# ## Where training changes most
#
# The cells whose gradient differs most between the two tables, at the predictions of A's student.

# %%
gradient_changes(*tables.values(), matched.students[0].out_of_fold().values).round(3)
