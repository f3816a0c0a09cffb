# %% [markdown]
# # cellmri
#
# You have images, and only weak labels: a few annotated cells in a 3D movie, or radiology reports in place of expert reads. cellmri takes you from raw files to
# cell lineages or knee MRI findings, and answers the question that comes next: **did this change really help, on data that nothing in the pipeline has seen?**
#
# ![Tracks over a real light-sheet movie of a fly embryo, found with no labels.](tracks.png)
#
# New here? Start with the [first run](guides/first_run.ipynb), or with the [Python functions](reference.ipynb). It is for research, not for patient care.
#
# ## To get something done
#
# - **Cells:** [track your own movie](guides/track_your_own_movie.ipynb),
#   [a day with masks](guides/a_day_with_masks.ipynb),
#   [train on sparse annotations](guides/train_on_sparse_annotations.ipynb),
#   [one large movie](guides/one_large_movie.ipynb),
#   [explain errors](guides/explain_errors.ipynb),
#   [repair a lineage](guides/repair_a_lineage.ipynb),
#   [promote a policy](guides/promote_a_policy.ipynb).
# - **Knees:** [your own studies](guides/own_knee_studies.ipynb),
#   [reports to targets](guides/reports_to_targets.ipynb),
#   [reading with a model](guides/reading_with_a_model.ipynb),
#   [inside a hospital](guides/inside_a_hospital.ipynb),
#   [where to look](guides/where_to_look.ipynb),
#   [site habits](guides/site_habits.ipynb),
#   [teachers](guides/teachers.ipynb).
# - **Evidence:** [did my change help?](guides/did_my_change_help.ipynb),
#   [blend models](guides/blending.ipynb),
#   [try your own idea](guides/your_own_idea.ipynb).
# - **Elsewhere:** [Kaggle](guides/kaggle.ipynb),
#   [clusters](guides/clusters.ipynb),
#   [papermill by hand](guides/papermill_by_hand.ipynb),
#   [other tools](guides/other_tools.ipynb),
#   [settings and file formats](guides/settings_and_file_formats.ipynb),
#   [contributing](guides/contributing.ipynb).
#
# ## To understand it
#
# The notebooks are the source code, numbered in reading order. Each tells one idea, and runs by itself from a fresh kernel. Imports point one way:
# `base` ← `evidence` ← `cells`, `knee` ← `app`.
#
# | Layer | Its story, in order |
# |---|---|
# | [base](base/00_errors.ipynb) | Errors, files, tables, settings, run folders and training |
# | [evidence](evidence/01_folds.ipynb) | Folds, provenance and verdicts; AUC and its uncertainty; banks and blends; the report |
# | [cells](cells/00_lineage.ipynb) | Lineages and movies; the score; finding nuclei; linking; networks; errors and repairs; runs |
# | [knee](knee/00_io/00_headers.ipynb) | Scans and views; reports and targets; the model and its training; runs and prediction |
# | [app](app/00_batch.ipynb) | Papermill, whole experiments, the viewer, Kaggle and the commands |
#
# A folder is a chapter, and no notebook imports a later one.
# Every measured figure stands once, with its method, in a notebook of `benchmarks/`.
