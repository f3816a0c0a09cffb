"""Execute notebooks top to bottom, each in a process and an empty folder of its own.

With no names: the index, the library and the guides. Run notebooks are executed by the tests, and benchmarks on request.
A check stops at the first cell whose real data cannot be had, and counts as skipped. Where CELLMRI_DATA is set, it fails instead.
"""

import argparse
import multiprocessing
import os
import re
import sys
import time
import traceback
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir, nullcontext
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import nbformat
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output
from nbclient import NotebookClient
from traitlets.config import Config

from cellmri.base.datasets import DatasetAbsent

NBS = Path(__file__).resolve().parents[1] / "nbs"
RUN_BY_TESTS = ["your_own_idea", "inside_a_hospital"]  # guides that a test executes, so once is enough
# Imported once and inherited by every process: for most notebooks, these imports are most of the time.
PRELOADED = [
    "__main__",
    "pandas",
    "numba",
    "scipy.optimize",
    "seaborn",
    "sklearn.linear_model",
    "torch",
    "pytest",
    "zarr",
    "geff",
]


def check(path: Path, show: bool = False) -> None:
    shell = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))
    for cell in nbformat.read(path, as_version=4).cells:
        if cell.cell_type == "code":
            with nullcontext() if show else capture_output():
                shell.run_cell(cell.source).raise_error()


def store(path: Path) -> None:
    """Run in a real kernel, so that the stored outputs are what JupyterLab would show."""
    notebook = nbformat.read(path, as_version=4)
    metadata = dict(notebook.metadata)
    NotebookClient(
        notebook, record_timing=False, coalesce_streams=True, extra_arguments=["--log-level=CRITICAL"]
    ).execute()
    notebook.metadata = metadata
    for output in (output for cell in notebook.cells for output in cell.get("outputs", ()) if "text" in output):
        output.text = re.sub(
            r"(?m)^/\S+:\d+: (\w*Warning: .*\n)(  .*\n)?", r"\1", output.text
        )  # Without this machine's paths.
    nbformat.write(notebook, path)


def execute(path: Path, how: Callable[[Path], None], may_skip: bool) -> str:
    start = time.perf_counter()
    with TemporaryDirectory() as folder, chdir(folder):
        os.environ.setdefault("CELLMRI_CACHE", str(Path(folder, ".cache")))
        try:
            how(path)
        except Exception as error:
            if may_skip and isinstance(error, DatasetAbsent):
                print(f"SKIPPED {path.relative_to(NBS)}: {error}", flush=True)
                return "skipped"
            print(f"FAILED {path.relative_to(NBS)}\n{traceback.format_exc(-6)}", flush=True)
            return "failed"
    print(f"{time.perf_counter() - start:5.0f} s  {path.relative_to(NBS)}", flush=True)
    return "passed"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", type=Path, help="scripts or notebooks")
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--store", action="store_true", help="keep the outputs")
    parser.add_argument("--show", action="store_true", help="print the outputs")
    arguments = parser.parse_args()
    how = store if arguments.store else partial(check, show=arguments.show)
    paths = list(dict.fromkeys(name.resolve().with_suffix(".ipynb") for name in arguments.names)) or [
        path
        for path in sorted(NBS.rglob("*.ipynb"))
        if path.parent.name not in ("runs", "benchmarks", ".ipynb_checkpoints") and path.stem not in RUN_BY_TESTS
    ]
    may_skip = not (arguments.store or arguments.show or os.environ.get("CELLMRI_DATA"))
    os.environ |= {"TQDM_DISABLE": "1", "CELLMRI_PROGRESS": "0"}
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(PRELOADED if len(paths) > 3 and not arguments.store else [])
    with ProcessPoolExecutor(arguments.jobs, context, max_tasks_per_child=1) as pool:
        ends = list(pool.map(partial(execute, how=how, may_skip=may_skip), paths))
    print("notebooks:", ", ".join(f"{ends.count(end)} {end}" for end in ("passed", "skipped", "failed")))
    sys.exit("failed" in ends)


if __name__ == "__main__":
    main()
