# %% [markdown]
# # Papermill by hand
#
# `cellmri cells oof` and `cellmri knee oof` do their work by executing notebooks with [papermill](https://papermill.readthedocs.io). You can do the same,
# to look into a fold that failed or to make a report of your own.
#
# | Notebook | Parameters | Fills |
# |---|---|---|
# | [`cells_fold`](../runs/cells_fold.ipynb), [`knee_fold`](../runs/knee_fold.ipynb) | `run`; `fold`, or none for the final model | `fold_K/` or `final/` |
# | [`cells_report`](../runs/cells_report.ipynb), [`knee_report`](../runs/knee_report.ipynb) | `run` | `oof/` |
#
# They are in `nbs/runs/`, and inside the installed package. They take no settings, since a run folder holds its own.
#
# ## Run a fold
#
# Only `oof` makes a run folder, because it checks the data and draws the folds. Let it do one fold, and do the other yourself:
#
# ```sh
# cellmri cells oof videos --out runs/by-hand --recipe blobs --folds 2 --fold 0
# NOTEBOOKS=$(python -c "import cellmri; print(cellmri.__path__[0])")/runs
# papermill "$NOTEBOOKS/cells_fold.ipynb" fold_1.ipynb -r run runs/by-hand -p fold 1
# papermill "$NOTEBOOKS/cells_report.ipynb" report.ipynb -r run runs/by-hand
# ```
#
# Give paths with `-r`, which keeps them as text: `-p` would turn a folder called `007` into the number 7. papermill only warns of a misspelt parameter,
# and carries on with the default. It also takes no lock and marks nothing as done, so aim it only at a run that nothing else is working in.
# The same `oof` command without `--fold` later repeats your fold and finishes the run. A finished run refuses to be written to.
#
# ## From Python
#
# `run_notebook` takes a path or one of the names above. It refuses a misspelt parameter, always uses the Python that you are in, and keeps to the
# [rule on replacing files](settings_and_file_formats.ipynb#replacing-files).
#
# ```python
# from cellmri.app.batch import run_notebook
#
# run_notebook("cells_report", "again.ipynb", run="runs/by-hand")
# ```
#
# ## A fold that failed
#
# The error message names the executed notebook, such as `runs/first/fold_2/fold.ipynb`. It has its parameters filled in, and stops at the
# cell that failed. Open it in JupyterLab and run it: `%debug` then shows the failing call. When the cause is mended, the same `oof`
# command resumes.
#
# ## A report of your own
#
# Copy a report notebook, add cells, and execute the copy as above, into a file outside the run. Keep the cell that is tagged `parameters`.
# Run notebooks only call the library, so
# everything in them is also at hand in any notebook, through `CellRun(path)` or `KneeRun(path)`.
