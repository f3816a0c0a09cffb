PYTHON ?= python3
VENV ?= .venv
JOBS ?= 2
TOOLS ?= .tools
PROOFS := nbs/benchmarks/other_tools.py nbs/benchmarks/kaggle_offline.py
GPU := nbs/benchmarks/gpu.py
INSTALLED ?= $(VENV)/installed
export PATH := $(abspath $(VENV))/bin:$(PATH)
# With this set, every kernel would compile the package again.
unexport PYTHONDONTWRITEBYTECODE
export CELLMRI_TOOLS := $(abspath $(TOOLS))
ifneq ($(wildcard ../shared/data),)
export CELLMRI_DATA ?= $(abspath ../shared/data)
endif

ONE_THREAD = OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 MKL_NUM_THREADS=1 POLARS_MAX_THREADS=1 ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS=1

.PHONY: bench demo gpu test lint notebooks outputs sync lab docs proofs installs

demo: $(INSTALLED)  ## Both tasks, end to end, on simulated data
	cellmri demo --out demo

test: lint notebooks  ## Everything that CI checks
	OMP_NUM_THREADS=1 $(AROUND_PYTEST) pytest -n $(JOBS) --dist loadfile

lint: $(INSTALLED)
	python tools/sync.py --check
	ruff check nbs tests tools
	ruff format --check nbs tests tools
	mypy
	lint-imports --no-logo

notebooks: $(INSTALLED)  ## Execute the library notebooks and guides, or those in NBS
	OMP_NUM_THREADS=1 python tools/execute.py --jobs $(JOBS) $(NBS)

outputs: $(INSTALLED)  ## The same, and store their outputs
	python tools/execute.py --jobs $(JOBS) --store $(NBS)

bench: $(INSTALLED)  ## Execute the benchmarks, or those in NBS, one at a time on one thread, and print their figures
	$(ONE_THREAD) python tools/execute.py --jobs 1 $(if $(STORE),--store,--show) $(or $(NBS),$(filter-out $(PROOFS) $(GPU),$(wildcard nbs/benchmarks/*.py)))

gpu: $(INSTALLED)  ## Both tasks on the GPU, in both half precisions, against the CPU
	python tools/execute.py --jobs 1 $(if $(STORE),--store,--show) $(GPU)

sync: $(INSTALLED)  ## Script -> notebook -> module
	ruff check --quiet --select I --fix nbs tests tools
	ruff format --quiet nbs tests tools
	python tools/sync.py

lab: $(INSTALLED)  ## JupyterLab, on the index
	pip install --quiet -c constraints.txt -e '.[lab]'
	jupyter lab --ServerApp.root_dir=. --LabApp.default_url=/lab/tree/nbs/index.ipynb $(LAB_OPTIONS)

QUARTO := $(if $(shell command -v quarto),,$(TOOLS)/quarto)
docs: $(INSTALLED) $(QUARTO)  ## The site, in _docs/, with its links checked
	$(if $(QUARTO),micromamba run -p $(abspath $(QUARTO))) $(abspath $(VENV))/bin/python tools/docs.py --jobs $(JOBS)

proofs: $(INSTALLED) $(TOOLS)/peers $(TOOLS)/kaggle  ## Our files in other tools, and the Kaggle notebook offline
	python tools/execute.py --jobs 1 --store $(PROOFS)

installs: $(TOOLS)/python311 $(TOOLS)/python312  ## The demo, from a wheel and from a git URL
	tools/try_install.sh wheel $(CELLMRI_TOOLS)/python311/bin/python
	tools/try_install.sh git $(CELLMRI_TOOLS)/python312/bin/python

CONDA = micromamba create --yes --quiet -c conda-forge -p $(abspath $@)

$(TOOLS)/quarto:
	@command -v micromamba >/dev/null || { echo "The site needs Quarto (https://quarto.org), or micromamba to fetch it."; exit 1; }
	$(CONDA) quarto=1.9

$(TOOLS)/python3%:
	$(CONDA) python=3.$* pip pytorch-cpu=2.10

$(TOOLS)/kaggle:
	$(CONDA) python=3.12 pip pytorch-cpu=2.10 numpy=2.0.2
	grep -v -e nbconvert -e torch nbs/app/kaggle_libraries.txt | $@/bin/python -m pip install --quiet -r /dev/stdin

$(TOOLS)/peers:
	$(PYTHON) -m venv $@
	$@/bin/pip install --quiet kaggle six napari traccuracy tracksdata

$(VENV)/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install --quiet -c constraints.txt -e '.[dev]'
	touch $@
