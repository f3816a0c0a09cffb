# %% [markdown]
# # Contributing
#
# The notebooks are the source. Each is a pair, a script and an `.ipynb`, from which nbdev exports one module:
#
# $$\texttt{nbs/cells/08\_metric.py} \;\to\; \texttt{08\_metric.ipynb} \;\to\; \texttt{cellmri/cells/metric.py}$$
#
# Edit the script in any editor, or the notebook in JupyterLab, where saving writes both. Then run `make sync`, and commit all three. Never edit `cellmri/`.
# If a notebook holds an edit that its script lacks, `make sync` stops and says how to keep it.
#
# | Command | Does |
# |---|---|
# | `make lab` | Opens JupyterLab on the index. Like every target, it first makes `.venv` if there is none. |
# | `make sync` | Formats the scripts, and carries them to the notebooks and the package. |
# | `make test` | Lint, types, import direction, every notebook and guide, and the tests. |
# | `make notebooks NBS="..."` | Executes just those notebooks. |
# | `make outputs NBS="..."` | The same, and stores their outputs, which the site shows. |
# | `make bench NBS="..."` | Executes benchmarks on one thread, all by default, and prints their figures. `STORE=1` stores them. |
# | `make gpu` | Trains, resumes and predicts both tasks on your GPU, and [compares with the CPU](../benchmarks/gpu.ipynb). |
# | `make docs` | Builds this site in `_docs/` and checks its links. It uses your Quarto, or fetches one with micromamba. |
# | `make proofs` | Checks our files in [other tools](../benchmarks/other_tools.ipynb), and the [Kaggle notebook](../benchmarks/kaggle_offline.ipynb). |
# | `make installs` | Runs the demo from a wheel on Python 3.11, and from a git URL on 3.12. |
#
# The last two are slow, need micromamba, and keep their environments in `.tools/`.
#
# ## Where a change goes
#
# Imports point one way: `base` ← `evidence` ← `cells`, `knee` ← `app`. The two tasks never import each other, and no notebook imports a later one; a new
# chapter goes into the contracts in `pyproject.toml`. A run notebook in `nbs/runs/` only calls the library, and so does a command. To try an idea of your
# own, you may not need a change at all: a recipe can [name your function](your_own_idea.ipynb).
#
# ## What a notebook looks like
#
# One idea, told in order: the problem, the idea with its equation, a small typed function, an example that asserts something (on real data, through
# `find_dataset`), and a picture where one helps.
#
# - `#| default_exp cells.metric` names the module.
# - A cell marked `#| export` holds a name that the README or a guide shows. Those are promised to keep working, so add few.
# - A cell marked `#| exporti` is exported, but internal.
# - Any other cell is an example, which `make test` executes.
#
# A mistake of the user's raises `InputError`, with the file, the cause and the remedy. Files are written through `atomic`, carry a format
# version, and are never pickled. Randomness comes from a `Generator` that is passed in. A loop that arrays cannot express is
# [compiled](../base/16_compiled.ipynb); after changing one, run its tests with `NUMBA_BOUNDSCHECK=1` and an empty `NUMBA_CACHE_DIR`. A measured figure
# stands once, in a benchmark, and says whether its data is real or simulated.
#
# ## Looking at things
#
# A lineage, a stack, a score or a verdict shows itself as the value of a cell. To step through images there are [two browsers](../app/13_browsers.ipynb):
#
# ```python
# from cellmri.app.browsers import browse_movie, browse_study
#
# browse_movie(open_movie("embryo.zarr"), read_lineage("embryo.geff"))
# browse_study("scans/knee-17", model="runs/first")
# ```
#
# ## Tests
#
# `tests/` holds edge cases and whole runs, and `tests/released` the stored runs that must always open. Where real data is absent, a test skips with
# the reason, and a chapter goes on with a simulation. No test depends on timing or a GPU. The readers are fuzzed
# briefly, with fixed seeds; `FUZZ=1000 pytest -k damaged` does it for longer.
#
# ## Extras
#
# A plain `pip install .` has both tasks. A command that needs more says what to install.
#
# | `pip install '.[NAME]'` | Is for |
# |---|---|
# | `microscopes` | CZI, ND2 and LIF movies |
# | `reader` | Reading reports with a language model |
# | `cluster` | `--scheduler` |
# | `kaggle` | `kaggle bundle --upload` |
# | `onnx` | `knee export --out FILE.onnx` |
# | `lab` | JupyterLab, the viewer and the browsers |
# | `bench` | The peers of the speed benchmarks |
# | `dev` | Everything that `make test` needs |
