# %% [markdown]
# # Your own function in a recipe
#
# The swappable parts of a recipe are plain functions. A setting names either one of ours, or one of yours, so trying an idea needs no fork of the package:
#
# ```ini
# repair.steps = gaps, ideas.py:drop_leaps longest_um=12
# ```
#
# What follows the name is the function's own settings. They become keyword arguments, of the types that it declares.

# %%
#| default_exp base.plugins

# %%
#| exporti
import inspect
import os
import re
import runpy
import shutil
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from platformdirs import user_data_path
from pydantic import TypeAdapter, ValidationError

from cellmri.base.errors import InputError, did_you_mean
from cellmri.base.files import atomic, sha256

TRUST = "CELLMRI_TRUST_CODE"
_NAMED = re.compile(r"(?P<file>[^\s,=][^,\n]*?\.py):(?P<function>\w+)(?P<options>[^,\n]*)")
_FROZEN = re.compile(r"code/([0-9a-f]{32})/([^/\\\n,]+\.py)(?=:)")

# %% [markdown]
# ## Freezing
#
# You will edit that file tomorrow, and today's run must still mean what it meant. So a run keeps a copy, and its settings name the copy by its hash:
# `code/HASH/ideas.py:drop_leaps`. Other code is then simply other settings, which a run folder already refuses to mix.
#
# A frozen name is only ever executed from your own store of code (`CELLMRI_CODE`, by default in your user data folder). A file gets there
# when you name it yourself.


# %%
#| exporti
def _store() -> Path:
    return Path(os.environ.get("CELLMRI_CODE") or user_data_path("cellmri") / "code")


def _copy(source: Path, target: Path) -> None:
    with atomic(target, internal=True) as draft:
        shutil.copyfile(source, draft)


def _is_intact(path: Path) -> bool:
    return path.is_file() and sha256(path).startswith(path.parent.name)


def is_own(name: str) -> bool:
    return ".py:" in name


def _file_of(name: str) -> Path:
    if frozen := _FROZEN.search(name):
        if not _is_intact(path := _store() / frozen[1] / frozen[2]):
            raise InputError(
                f"The run carries Python code that is new here. Read its {frozen[0]}, and add --trust-code to run it."
            )
    elif not (path := Path(name[: name.index(".py:") + 3]).expanduser()).is_file():
        raise InputError(f"{name} cannot be loaded: {path.absolute()} does not exist. Check the path.")
    return path


def frozen_name(name: str) -> str:
    """The name of a user's function by the hash of its file, which is put in the store."""
    path = _file_of(name)
    if not _is_intact(stored := _store() / sha256(path)[:32] / path.name):
        _copy(path, stored)
    return f"code/{stored.parent.name}/{name[name.index('.py:') + 3 - len(path.name) :]}"


def freeze_names(settings: str) -> str:
    """The text of some settings, with each of the user's functions under its frozen name."""
    lines = [line.partition(" = ") for line in settings.split("\n")]
    return "\n".join(
        key + equals + _NAMED.sub(lambda name: frozen_name(name[0]), value) for key, equals, value in lines
    )


def keep_code(settings: str, run: Path) -> None:
    """Copy into a run the files that its frozen settings name."""
    for frozen in _FROZEN.finditer(settings):
        _copy(_store() / frozen[1] / frozen[2], run / frozen[0])


# %% [markdown]
# ## Someone else's run
#
# A run from elsewhere names code that is not in your store, so using that part of it stops with a message. Scores and tables can still be
# read. `--trust-code` (or `CELLMRI_TRUST_CODE=1`) admits the run's files to the store, and so is needed once for those exact contents. We
# never write a loose path into a run, so one that has any was changed by hand, and is refused.


# %%
#| exporti
def require_frozen(text: str, source: object) -> None:
    if is_own(re.sub(_FROZEN.pattern + ":", "", text)):
        raise InputError(
            f"{source} names Python code that was not frozen into its run, so it is not executed. Make the run again."
        )


def admit_code(run: Path) -> None:
    """Check how a run names its code, and if the user said so, trust it."""
    path = run / "settings.ini"
    settings = path.read_text(encoding="utf-8", errors="replace") if path.is_file() else ""
    require_frozen(settings, path)
    for frozen in _FROZEN.finditer(settings) if os.environ.get(TRUST) == "1" else ():
        if not _is_intact(run / frozen[0]):
            raise InputError(f"{run / frozen[0]} is missing, or has changed since the run was made. Restore it.")
        _copy(run / frozen[0], _store() / frozen[1] / frozen[2])


# %% [markdown]
# ## From a name to a function


# %%
#| exporti
def _own_settings(function: Callable[..., Any], options: str, name: str) -> dict[str, Any]:
    parameters, values = inspect.signature(function, eval_str=True).parameters, {}
    for key, _, text in (option.partition("=") for option in options.split()):
        if key not in parameters:
            raise InputError(f"{name} has no setting '{key}'. {did_you_mean(key, parameters)}")
        declared, default = parameters[key].annotation, parameters[key].default
        if declared is inspect.Parameter.empty:  # Go by the default, but let 2 be changed to 2.5.
            declared = {bool: bool, int: int | float, float: float}.get(type(default), str)
        try:
            values[key] = TypeAdapter(declared).validate_python(text)
        except ValidationError as error:
            raise InputError(f"{name}: {key}={text} is not valid. {error.errors()[0]['msg']}.") from None
    return values


def named_function(name: str, built_in: Mapping[str, Callable[..., Any]], what: str) -> Callable[..., Any]:
    """A built-in `what` by name, or the function that `file.py:function key=value` names. That file is executed."""
    if name in built_in:
        return built_in[name]
    if not (named := _NAMED.fullmatch(name)):
        suggestion = f"{did_you_mean(name, built_in)} " if built_in else ""
        raise InputError(f"There is no {what} '{name}'. {suggestion}Name your own as file.py:function.")
    path = _file_of(name)
    try:
        defined = {key: value for key, value in runpy.run_path(str(path)).items() if callable(value)}
    except Exception as error:
        raise InputError(f"{path} fails when it is run ({type(error).__name__}: {error}). Correct it.") from error
    if named["function"] not in defined:
        raise InputError(f"{path} has no function '{named['function']}'. {did_you_mean(named['function'], defined)}")
    function = defined[named["function"]]
    return partial(function, **_own_settings(function, named["options"], named["function"]))


def call_with(function: Callable[..., Any], *arguments: Any, **offered: Any) -> Any:
    """Call a function with those of the `offered` keywords that it has parameters for."""
    wanted = inspect.signature(function).parameters
    return function(*arguments, **{key: value for key, value in offered.items() if key in wanted})


# %% [markdown]
# A frozen function keeps its meaning after the file has changed.

# %%
from tempfile import TemporaryDirectory

scratch = TemporaryDirectory()
mine, os.environ["CELLMRI_CODE"] = Path(scratch.name, "my ideas.py"), f"{scratch.name}/here"
mine.write_text("def scale(x, factor=2):\n    return factor * x\n")
assert named_function(f"{mine}:scale", {}, "step")(3) == 6

frozen = freeze_names(f"steps = abs, {mine}:scale factor=2.5").removeprefix("steps = abs, ")
mine.write_text("def scale(x, factor=2):\n    return 0\n")
assert named_function(frozen, {}, "step")(2) == 5

frozen
