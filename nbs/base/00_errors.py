# %% [markdown]
# # Errors that help
#
# Most failures are not bugs: a column is misspelt, a voxel size is missing. Those raise `InputError`, whose message names
# the file, the cause and the remedy. The command line prints it without a traceback. Anything else is our fault, and keeps its traceback.

# %%
#| default_exp base.errors

# %%
#| exporti
import warnings
from collections.abc import Iterable
from contextvars import ContextVar
from difflib import get_close_matches

# A task on a cluster holds its warnings, and takes them back to the user.
held_warnings: ContextVar[list[str] | None] = ContextVar("warnings", default=None)


# %%
#| exporti
class InputError(ValueError):
    """A problem in what the user supplied. The message names the file, the cause and the remedy."""


class InputWarning(UserWarning):
    """Something about the input that the user should know, but that does not stop the work."""


# %% [markdown]
# A list of ten thousand bad rows helps nobody, and neither does the first one alone. We give the count and the first few.


# %%
#| exporti
def first_few(offenders: Iterable[object], shown: int = 5) -> str:
    """'a, b, c', or 'a, b, c, d, e and 7 more'."""
    names = [str(offender) for offender in offenders]
    return ", ".join(names[:shown]) + (f" and {len(names) - shown:,} more" if len(names) > shown else "")


def did_you_mean(name: str, choices: Iterable[str]) -> str:
    """A sentence that suggests the nearest choice, or lists them if none is near."""
    choices = list(choices)
    nearest = get_close_matches(name, choices, n=1)
    return f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {first_few(choices, 20)}."


def warn(message: str) -> None:
    if (held := held_warnings.get()) is not None:
        held.append(message)
    else:
        warnings.warn(message, InputWarning, stacklevel=3)


# %%
assert first_few(range(8)) == "0, 1, 2, 3, 4 and 3 more"
assert did_you_mean("evnts", ["events", "anchor"]) == "Did you mean 'events'?"
did_you_mean("x", ["events", "anchor"])

# %% [markdown]
# Libraries that few users need are extras. The command that installs one names its libraries, so it works however cellmri itself was installed.


# %%
#| exporti
def missing_extra(what: str, extra: str) -> InputError:
    from importlib.metadata import requires  # Slow to import, and seldom needed.

    lines = [line.partition(";") for line in requires("cellmri") or []]
    needed = " ".join(f'"{library.strip()}"' for library, _, marker in lines if marker.strip() == f'extra == "{extra}"')
    return InputError(
        f"{what} needs cellmri's `{extra}` extra. Run: pip install {needed} (or, in a checkout: pip install '.[{extra}]')"
    )


# %%
message = str(missing_extra("A scheduler", "cluster"))
assert 'pip install "distributed>=' in message
print(message)
