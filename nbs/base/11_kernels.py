# %% [markdown]
# # Kernels for papermill
#
# Folds run as notebooks, side by side. That asks three things of a Jupyter kernel which papermill has no option for. It needs an environment of its own,
# for its share of the cores and its GPU. Its progress must reach the user while it works. And it should serve one fold after another, because importing
# torch and matplotlib again takes longer than a small fold does. papermill lets us register an *engine*, the part that executes the cells, so we supply one.

# %%
#| default_exp base.kernels

# %%
#| exporti
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import Context, ContextVar
from pathlib import Path
from threading import Lock
from typing import Any

from jupyter_client.manager import KernelManager
from papermill.clientwrap import PapermillNotebookClient
from papermill.engines import NBClientEngine, papermill_engines
from tqdm import tqdm

from cellmri.base.progress import LINE_START
from cellmri.base.workers import variables

ENGINE = "cellmri"
_SELDOM = "__import__('gc').set_threshold(10_000, 100)"

# %% [markdown]
# ## A pool
#
# Inside `with kernel_pool()`, a kernel whose notebook ended well is emptied of its variables, and waits for the next notebook that asks for the same
# environment. One that failed is never used again. The end of the block ends them all, also after Ctrl-C, which does not reach a kernel by itself.
#
# The kernel is always this interpreter, whatever `python3` means to the user's own Jupyter. Python's garbage collector would spend seconds walking through
# the objects of torch and pandas, so it runs seldom, and what has outlived one notebook is not looked at again.


# %%
#| exporti
class _Kernel:
    def __init__(self, environment: Mapping[str, str], cwd: Path) -> None:
        self.environment, self.cwd, self.busy = environment, cwd, Lock()
        self.busy.acquire()
        self.manager = KernelManager(kernel_name="python3", client_class="jupyter_client.AsyncKernelClient")
        self.manager.kernel_spec_manager.kernel_dirs = []
        arguments = ["--log-level=CRITICAL", "--HistoryManager.enabled=False", f"--IPKernelApp.exec_lines={_SELDOM}"]
        self.manager.start_kernel(env={**os.environ, **environment}, cwd=str(cwd), extra_arguments=arguments)

    def take(self, environment: Mapping[str, str], cwd: Path) -> bool:
        return cwd == self.cwd and environment.items() <= self.environment.items() and self.busy.acquire(blocking=False)

    def end(self) -> None:
        if self.manager.has_kernel:
            Context().run(self.manager.shutdown_kernel, now=True)


_pool: ContextVar[list[_Kernel] | None] = ContextVar("kernels", default=None)


@contextmanager
def kernel_pool() -> Iterator[list[_Kernel]]:
    """Let the notebooks of this block share kernels. Blocks nest."""
    if (kernels := _pool.get()) is not None:
        yield kernels
        return
    token = _pool.set(kernels := [])
    try:
        yield kernels
    finally:
        _pool.reset(token)
        for kernel in kernels:
            kernel.end()


# %% [markdown]
# ## The engine
#
# A kernel's [lines of progress](02_progress.ipynb) are taken out of the notebook, and shown where the user is waiting, behind the name of the fold.
# Jupyter keeps its event loop in a context variable, which worker threads would inherit and cannot share, so each call into it gets an empty context.

# %%
#| exporti
_FORGET = (
    "import gc, warnings\n"
    "with warnings.catch_warnings(): pass  # So that a warning shows in each notebook.\n"
    "get_ipython().reset(); __import__('gc').collect(); __import__('gc').freeze()"
)


class _Client(PapermillNotebookClient):  # type: ignore[misc]
    def process_message(self, message: dict[str, Any], *cell: Any) -> Any:
        if message["msg_type"] == "stream" and LINE_START in (text := message["content"]["text"]):
            lines, step = text.splitlines(keepends=True), Path(self.nb_man.output_path).parent.name
            for line in filter(lambda line: line.startswith(LINE_START), lines):
                tqdm.write(f"{LINE_START}{step}: {line.removeprefix(LINE_START)}", sys.stderr, end="")
            message["content"]["text"] = "".join(line for line in lines if not line.startswith(LINE_START))
            if not message["content"]["text"]:
                return None
        return super().process_message(message, *cell)

    def run(self) -> bool:
        """Execute the notebook, and say whether every cell passed."""
        self.start_new_kernel_client()
        try:
            self.execute()
            if passed := not any(cell.metadata.papermill["exception"] for cell in self.nb.cells):
                self.wait_for_reply(self.kc.execute(_FORGET, silent=True))
            return passed
        finally:
            self.kc.stop_channels()


class _Engine(NBClientEngine):  # type: ignore[misc]
    @classmethod
    def execute_managed_notebook(
        cls, manager: Any, kernel_name: str, environment: Mapping[str, str], folder: Path, **_: Any
    ) -> None:
        environment, passed = {**variables(), **environment}, False
        with kernel_pool() as kernels:
            if not (kernel := next((one for one in list(kernels) if one.take(environment, folder)), None)):
                kernels.append(kernel := Context().run(_Kernel, environment, folder))
            try:
                passed = Context().run(_Client(manager, km=kernel.manager, startup_timeout=300).run)
            finally:
                kernel.busy.release() if passed else kernel.end()


papermill_engines.register(ENGINE, _Engine)

# %% [markdown]
# Two notebooks run in one process, and the second sees nothing of the first.

# %%
from tempfile import TemporaryDirectory

import nbformat
import papermill

scratch = TemporaryDirectory()
cell = nbformat.v4.new_code_cell("import os\nprint(os.getpid(), os.environ['FOLD'], 'model' in dir())\nmodel = 1")
about = {"kernelspec": {"name": "python3", "language": "python", "display_name": "Python 3"}}
nbformat.write(nbformat.v4.new_notebook(cells=[cell], metadata=about), source := Path(scratch.name, "fold.ipynb"))
options = {"engine_name": ENGINE, "progress_bar": False, "environment": {"FOLD": "any"}, "folder": Path.cwd()}
with kernel_pool():
    said = [papermill.execute_notebook(source, None, **options).cells[0].outputs[0].text for _ in range(2)]
assert said[0] == said[1] and said[0].endswith("any False\n")
print("The second notebook had the same process, and an empty namespace.")
