# %% [markdown]
# # Submit to Kaggle
#
# Both competitions run a notebook of yours with no network. `cellmri kaggle bundle` writes that notebook and the data set it needs, from a
# finished run of either task or a blend of knee runs.
#
# The notebook has been run offline, on a CPU, with Kaggle's Python and library versions, where it [wrote the same file](../benchmarks/kaggle_offline.ipynb)
# as the local command. It has not been run on Kaggle itself.
#
# ## 1. Try it at home
#
# The notebook runs one of these commands, so this is the file that it will write.
#
# ```sh
# cellmri cells track cell-data/test --model runs/cells --out cells.csv --format kaggle
# cellmri kaggle check cells.csv --data cell-data
#
# cellmri knee predict knee-data --model runs/knee --out knee.csv --fallback
# cellmri kaggle check knee.csv --data knee-data
# ```
#
# `check` takes anyone's submission, and names the rows at fault.
#
# | | Refused | A warning |
# |---|---|---|
# | Both | Another header or separator; with `--data`, a test case that is missing or unknown | |
# | Cells | Ids out of order; fractions; a missing -1; a repeated or absent node; a node outside its video | Merges, third children, skipped frames |
# | Knee | A repeated study; a cell that is empty, no number, or far from a probability | A constant column; a blend's value a little outside 0 to 1 |
#
# ## 2. Bundle
#
# ```sh
# cellmri kaggle bundle --model runs/cells --out cells-bundle --owner your-name
# cellmri kaggle bundle --model runs/knee --out knee-bundle --owner your-name --wheels cells-bundle -- --fallback
# ```
#
# Whatever follows `--` goes to the command on Kaggle. `--fallback` is wise there: without it, one unreadable study in the hidden set stops
# the notebook. `--ensemble` bundles the fold models in place of the final one, and `--wheels` saves a second download.
#
# | In the bundle | Holds |
# |---|---|
# | `package.pack` | cellmri, as it is installed here. A `.pack` is a zip file that Kaggle leaves packed. |
# | `model.pack`, `settings.ini` | The weights, fitted costs, policies and your own functions; and the recipe, to read |
# | `*.whl` | The libraries that Kaggle lacks, for its Python 3.12 |
# | `cellmri-bundle.json` | The task, your options, and the SHA-256 of each file above, which the notebook verifies |
# | `dataset-metadata.json` | The data set's name. Its licence is `other`: set your own before you publish it. |
# | `inference.ipynb`, `kernel-metadata.json` | The notebook: private, offline, with the competition attached, and with a GPU if the model has networks |
#
# No image, label, report, case id, local path or key goes in. The record of which cases the model has seen stays behind too, so a bundled model's
# scores are graded `unknown`.
#
# ## 3. Upload
#
# Nothing leaves your machine until you ask. With Kaggle's client installed (`pip install '.[kaggle]'`) and signed in:
#
# ```sh
# kaggle datasets create -p knee-bundle
# kaggle kernels push -p knee-bundle
# ```
#
# `bundle --upload` runs the first of these. The data set is private. Push the notebook once Kaggle has processed it, and submit from the
# notebook's page. A name can be created only once, and `--upload` fails if it is taken. For a later model, bundle into the same folder and run
# `kaggle datasets version -p knee-bundle -m "what changed"`. If you have edited that folder or put files in it, it is replaced only with `--overwrite`.
#
# ## When Kaggle's image changes
#
# The wheels suit the versions in `nbs/app/kaggle_libraries.txt`. If Kaggle moves on, pin the notebook to an earlier environment on its page, or update
# that file and run `make proofs`. A pretrained encoder needs no download, but any other than the default is rebuilt by Kaggle's own `transformers`.
