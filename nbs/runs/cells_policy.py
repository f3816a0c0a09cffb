# %% [markdown]
# # Edit policies
#
# Each policy was fitted on some groups, calibrated on others and scored on the rest, in rotation. The limits of the gates were fixed in
# `settings.ini` beforehand. A policy that passes them all is applied by `cells track --model` and `cells link --model`; one that does not is
# saved as disabled.

# %% tags=["parameters"]
run = "new_run"
parent = "run"

# %%
from IPython.display import display

from cellmri.base.runs import open_run
from cellmri.cells.errors.taxonomy import plot_anatomy
from cellmri.cells.policy_runs import anatomy_of, fill_policy_run, trial_report
from cellmri.cells.reports import compare_runs
from cellmri.cells.runs import CellRun

trials = fill_policy_run(open_run(run), CellRun(parent))
for trial in trials:
    print(f"{trial.policy.kind}: {trial.after.total - trial.before.total:+.4f}, {trial.promotion.outcome}")

# %%
for trial in trials:
    display(*trial_report(trial))

# %% [markdown]
# ## The new run against its parent
#
# The gates resample videos. This comparison resamples whole groups, so with few embryos it stays unresolved even if a policy was promoted.

# %%
compare_runs(CellRun(parent), CellRun(run))

# %% [markdown]
# ## The errors that are left

# %%
plot_anatomy(anatomy_of(CellRun(run)), most=12)
