# %% [markdown]
# # cellmri
#
# You have images, and only weak labels: a few annotated cells in a 3D movie, or radiology reports in place of expert reads. cellmri takes you from raw files to
# cell lineages or knee MRI findings, and answers the question that comes next: **did this change really help, on data that nothing in the pipeline has seen?**
#
# ![Tracks over a real light-sheet movie of a fly embryo, found with no labels. Those between nuclei follow faint spots deeper in the yolk.](tracks.png)
#
# New here? Start with the [first run](guides/first_run.ipynb). It is for research, not for patient care.
#
# ## To get something done
#
# - **Cells:** [track your own movie](guides/track_your_own_movie.ipynb),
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
# | Start at | For |
# |---|---|
# | [base/00_errors](base/00_errors.ipynb) | Errors, files, tables, settings, workers and run folders |
# | [evidence/00_folds](evidence/00_folds.ipynb) | Folds, provenance, grades, the paired bootstrap, verdicts and gates |
# | [evidence/20_predictions](evidence/04_predictions.ipynb) | AUC, its uncertainty, and the ledger |
# | [evidence/40_scales](evidence/11_trees.ipynb) | The bank, and blends |
# | [cells/00_lineage](cells/00_lineage.ipynb) | Lineages and movies, in and out |
# | [cells/12_matching](cells/06_matching/00_nodes.ipynb) | The score |
# | [cells/16_tissue](cells/09_simulation/00_tissue.ipynb) | The simulator |
# | [cells/19_relaxation](cells/12_linking/03_solver.ipynb) | Tracking with no labels: one programme of events, and the blob detector |
# | [cells/30_features](cells/12_linking/05_learned_costs.ipynb) | Fitting costs, runs, confidence and corrections |
# | [cells/40_surgery](cells/13_repair/00_edits.ipynb) | The `anchor` recipe and its repairs |
# | [cells/50_learning_settings](cells/14_nets/00_settings.ipynb) | Networks, from sparse truth |
# | [cells/70_anatomy](cells/15_errors/00_taxonomy.ipynb) | Errors, edits, policies and blends of trackers |
# | [cells/92_previews](cells/25_tracking.ipynb) | Previews, measures and other tools |
# | [knee/00_headers](knee/00_io/00_headers.ipynb) | From DICOM to views |
# | [knee/11_anatomy](knee/13_simulation/00_anatomy.ipynb) | The phantom |
# | [knee/20_encoders](knee/15_model/00_encoders.ipynb) | The model chain, its training, and runs |
# | [knee/36_centre](knee/02_preprocess/01_crops.ipynb) | Parts that know where to look (and 90 onward) |
# | [knee/50_lexicon](knee/04_nlp/00_lexicon.ipynb) | From reports to targets |
# | [knee/70_endpoint](knee/07_llm/00_client.ipynb) | Reading with a language model |
# | [knee/80_sites](knee/16_train/02_site_effects.ipynb) | Sites, teachers and other data |
# | [app/00_batch](app/00_batch.ipynb) | Papermill, the commands, Kaggle and sweeps |
#
# Every measured figure stands once, with its method, in a notebook of `benchmarks/`.
