# %% [markdown]
# # One notebook for each fold
#
# A fold is a parameterised notebook, executed by papermill into the run folder. What is left behind is both the result and its
# log: the plots, the timings and, if it failed, the cell that failed. Run notebooks only call the library, so nothing is lost by
# calling it directly instead.

# %%
#| default_exp app.batch

# %%
#| exporti
from collections.abc import Mapping, Sequence
from functools import partial
from html import escape
from importlib.metadata import version
from importlib.resources import files
from itertools import cycle, islice
from pathlib import Path
from queue import SimpleQueue
from socket import gethostname
from typing import Any

import nbformat
import pandas as pd
import papermill
from filelock import FileLock
from nbclient.exceptions import DeadKernelError
from nbconvert import HTMLExporter

from cellmri.base.errors import InputError, did_you_mean, warn
from cellmri.base.files import in_place, remove_drafts, write_record, write_text, writing
from cellmri.base.kernels import ENGINE, kernel_pool
from cellmri.base.plugins import TRUST
from cellmri.base.runs import Run, Step, finish_run
from cellmri.base.tables import write_table
from cellmri.base.workers import cores, map_tasks, on_cluster

# %% [markdown]
# ## Executing
#
# papermill only logs a misspelt parameter, so we check the names first. A user's mistake inside the notebook comes back as the
# same `InputError` that a direct call would have raised.


# %%
#| export
def run_notebook(notebook: str | Path, out: str | Path, *, overwrite: bool = False, **parameters: Any) -> None:
    """Execute a notebook into `out`. `notebook` is a path, or the name of one that ships in `cellmri/runs`."""
    with writing(inputs=[notebook] if Path(notebook).suffix else [], overwrite=overwrite), in_place(out):
        _execute(notebook, Path(out), parameters, {}, Path.cwd())


# %%
#| exporti
def _literal(path: str | Path) -> str:
    """papermill takes a path for a template."""
    return str(path).replace("{", "{{").replace("}", "}}")


def _execute(
    notebook: str | Path, out: Path, parameters: Mapping[str, Any], environment: Mapping[str, str], cwd: Path
) -> None:
    source = str(notebook if Path(notebook).suffix else files("cellmri") / "runs" / f"{notebook}.ipynb")
    known = papermill.inspect_notebook(_literal(source))
    for name in sorted(parameters.keys() - known.keys()):
        raise InputError(f"The notebook {notebook} has no parameter '{name}'. {did_you_mean(name, known)}")
    out.parent.mkdir(parents=True, exist_ok=True)
    try:
        papermill.execute_notebook(
            _literal(source),
            _literal(out),
            {name: str(value) if isinstance(value, Path) else value for name, value in parameters.items()},
            engine_name=ENGINE,
            progress_bar=False,
            environment=environment,
            folder=cwd,
        )
    except papermill.PapermillExecutionError as error:
        cause = error.evalue if error.ename == "InputError" else f"{error.ename}: {error.evalue}"
        raise InputError(f"{cause}\nThe executed notebook is {out}.") from None
    except DeadKernelError:
        raise InputError(
            f"The kernel of {out} died, perhaps out of memory. Rerun to resume, with fewer --workers if so."
        ) from None


# %% [markdown]
# ## Pages
#
# A report is read by people who have no Jupyter, and often no network. So it is also written as one page, with its style and pictures inside.


# %%
#| exporti
def write_page(path: Path, title: str, body: str) -> None:
    """Write some HTML as one page that needs no network."""
    style = (files("cellmri") / "app" / "report.css").read_text(encoding="utf-8")
    head = f'<meta charset="utf-8"><meta name="viewport" content="width=device-width"><title>{escape(title)}</title>'
    page = f'<!doctype html>\n<html lang="en"><head>{head}<style>{style}</style></head><body>{body}</body></html>'
    write_text(path, page)


def render_html(notebook: Path, title: str) -> None:
    """Write a notebook's prose and outputs, without its code, as a page beside it."""
    exporter = HTMLExporter(
        template_name="basic", exclude_input=True, exclude_output_prompt=True, exclude_anchor_links=True
    )
    body, _ = exporter.from_notebook_node(nbformat.read(notebook, as_version=4))
    write_page(notebook.with_suffix(".html"), title, body)


# %% [markdown]
# ## A step
#
# A task supplies two notebooks. `TASK_fold` takes `run` and `fold` (`None` for the final model, which trains on everything), and fills
# `fold_K/` or `final/`. `TASK_report` takes `run`, merges the folds into `oof/`, and shows the result. A step is marked done only after its
# notebook has ended, so a rerun repeats exactly the steps that did not.
#
# A step has a lock of its own, because a cluster's worker outlives a killed driver. The rerun then waits for that worker and finds the
# step done. A kernel does not outlive the process that holds the lock: it watches its parent, and exits with it.


# %%
#| exporti
def _run_step(step: Step, environment: Mapping[str, str], cwd: Path) -> None:
    for path in (step.run.path / "run.json", cwd):
        if not path.exists():
            raise InputError(
                f"The worker on {gethostname()} cannot see {path}. Work in a folder that all machines share."
            )
    with FileLock(step.folder / "step.lock"):
        if not step.done:
            remove_drafts(step.folder)
            # The user's own settings named this run's code, so a worker on another machine may trust it.
            parameters = {"run": step.run.path, "fold": step.fold}
            _execute(f"{step.run.task}_fold", step.folder / "fold.ipynb", parameters, {**environment, TRUST: "1"}, cwd)
            write_record(step.folder / "done.json", "step", {"fold": step.fold})


# %% [markdown]
# ## Who gets which GPU
#
# At home, each worker has an equal share of the cores and one GPU, and by default there is a worker for every GPU. The share does not
# depend on how many steps are left: sums of floats depend on the number of threads, and a resumed fold must end where an unbroken one would.
#
# On a cluster, a worker has whatever its job was given. `--devices gpu` makes each step wait for a free `GPU` resource.


# %%
#| exporti
def _environments(devices: Sequence[str], workers: int | None) -> list[dict[str, str]]:
    """One for each local worker."""
    gpus = {}
    if set(devices) != {"cpu"} and not version("torch").endswith("+cpu"):  # Importing torch to ask takes seconds.
        from cellmri.base.training import visible_gpus

        gpus = {str(number): name for number, name in enumerate(visible_gpus())}
    devices = list(gpus) or ["gpu"] if list(devices) == ["gpu"] else devices or list(gpus)
    if absent := [device for device in devices if device not in ("cpu", *gpus)]:
        remedy = f"Choose from: {', '.join(gpus)}, cpu." if gpus else "Leave out --devices, or give cpu."
        raise InputError(f"--devices {absent[0]}: there is no such GPU. This machine shows {len(gpus)}. {remedy}")
    workers = workers or (len(devices) if gpus or len(devices) > 1 else min(cores(), 2))
    threads = str(max(1, cores() // workers))
    return [
        {"OMP_NUM_THREADS": threads, "CUDA_VISIBLE_DEVICES": gpus.get(device, "")}
        for device in islice(cycle(devices or ["cpu"]), workers)
    ]


def _attempt(cwd: Path, patient: bool, environment: Mapping[str, str], step: Step) -> str:
    """Why the step failed, if we are `patient` enough to go on without it; or nothing."""
    try:
        _run_step(step, environment, cwd)
    except InputError as error:
        if not patient:
            raise
        return str(error)
    return ""


def run_steps(steps: Sequence[Step], workers: int | None, devices: Sequence[str], patient: bool = False) -> list[str]:
    """Execute the steps that are not done, of any claimed runs. If `patient`, failures are returned and do not stop the rest."""
    steps, attempt = [step for step in steps if not step.done], partial(_attempt, Path.cwd(), patient)
    if on_cluster():
        if list(devices) not in ([], ["cpu"], ["gpu"]):
            raise InputError("With --scheduler, --devices is gpu or cpu: GPU numbers mean nothing across machines.")
        remote = partial(attempt, {"CUDA_VISIBLE_DEVICES": ""} if "cpu" in devices else {})
        return list(filter(None, map_tasks(remote, steps, "Folds", portable=True, gpus=int("gpu" in devices))))
    free: SimpleQueue[dict[str, str]] = SimpleQueue()
    for environment in _environments(devices, workers):
        free.put(environment)

    def local(step: Step) -> str:
        environment = free.get()
        try:
            return attempt(environment, step)
        finally:
            free.put(environment)

    with kernel_pool():
        return list(filter(None, map_tasks(local, steps, "Folds", free.qsize())))


# %% [markdown]
# ## A whole run
#
# The folds and then the report share one [pool of kernels](../base/11_kernels.ipynb), so each worker imports the libraries once. The run is finished, and
# from then on never changes, when its report is written.


# %%
#| exporti
def steps_of(run: Run, final: bool) -> list[Step]:
    """The final model comes first, because it takes longest."""
    if run.finished and final and not run.step(None).done:
        warn(f"{run.path} was finished without a final model, and never changes. Use --ensemble, or another --out.")
    return [] if run.finished else [run.step(fold) for fold in [None] * final + run.folds]


def report_run(run: Run) -> Run:
    """Write the report and finish the run, if all its folds are done."""
    if run.finished or not all(step.done for step in steps_of(run, final=False)):
        return run
    run_notebook(f"{run.task}_report", run.path / "report.ipynb", run=run.path)
    render_html(run.path / "report.ipynb", f"cellmri: {run.path.name}")
    return finish_run(run)


def run_folds(
    run: Run,
    split: pd.DataFrame,
    fold: int | None = None,
    final: bool = True,
    workers: int | None = None,
    devices: Sequence[str] = (),
) -> Run:
    """Execute what a claimed run still lacks: its folds (or just `fold`), the final model and, after all folds, the report.

    The last fold to be asked for brings the final model with it. With no workers at all, the folder is only made ready.
    """
    folds = sorted(int(number) for number in split["fold"].unique())
    if fold is not None and fold not in folds:
        raise InputError(f"There is no fold {fold}. The folds are {', '.join(map(str, folds))}.")
    if not (run.path / "folds.csv").exists():
        write_table(split, run.path / "folds.csv")
    if workers == 0:
        return run
    steps = steps_of(run, final)
    if fold is not None and any(step.fold not in (None, fold) and not step.done for step in steps):
        steps = [run.step(fold)]
    with kernel_pool():
        run_steps(steps, workers, devices)
        return report_run(run)


# %% [markdown]
# Any notebook with a `parameters` cell will do for a try-out. Text stays text on its way in, quotes and all.

# %%
from tempfile import TemporaryDirectory

scratch = TemporaryDirectory()
source, executed = Path(scratch.name) / "greet.ipynb", Path(scratch.name) / "greeted.ipynb"
cells = [
    nbformat.v4.new_code_cell("name = ''", metadata={"tags": ["parameters"]}),
    nbformat.v4.new_code_cell("print(name)"),
]
kernel = {"name": "python3", "language": "python", "display_name": "Python 3"}
nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": kernel}), source)

run_notebook(source, executed, name='<b>"Zoë"</b>')
render_html(executed, "Greeting")
assert "&lt;b&gt;" in executed.with_suffix(".html").read_text(encoding="utf-8")
nbformat.read(executed, as_version=4).cells[-1].outputs[0].text
