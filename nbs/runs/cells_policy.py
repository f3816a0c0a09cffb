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
from cellmri.cells.errors.views import plot_errors
from cellmri.cells.results.policy_runs import errors_of, fill_policy_run
from cellmri.cells.results.reports import judge_scores, policy_report
from cellmri.cells.runs import CellRun

evaluations = fill_policy_run(open_run(run), CellRun(parent))
for evaluation in evaluations:
    print(
        f"{evaluation.policy.kind}: {evaluation.after.objective - evaluation.before.objective:+.4f}, {evaluation.promotion.outcome}"
    )

# %%
for evaluation in evaluations:
    display(*policy_report(evaluation))

# %% [markdown]
# ## The new run against its parent
#
# The gates resample videos. This comparison resamples whole groups, so with few embryos it stays unresolved even if a policy was promoted.

# %%
judge_scores(CellRun(run), {"parent": CellRun(parent).score(), "with policies": CellRun(run).score()})

# %% [markdown]
# ## The errors that are left

# %%
plot_errors(errors_of(CellRun(run)), most=12)
