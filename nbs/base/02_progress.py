# %% [markdown]
# # Progress that reaches a log
#
# A terminal gets a bar. But long work mostly runs in a batch job or a notebook, where a bar is either hidden or a smear of carriage returns.
# There we print one plain line now and then, with every loop that is under way, from the outermost in. A thread prints it, so a job that is
# in the middle of a ten-minute epoch still shows that it is alive. The first line comes after a third of the interval, which is 30 seconds
# unless `CELLMRI_PROGRESS` gives another. Setting that to 0 turns the lines off.

# %%
#| default_exp base.progress

# %%
#| exporti
import os
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Sized
from dataclasses import dataclass, field
from typing import TypeVar

Item = TypeVar("Item")
LINE_START = "[cellmri] "  # By which the lines of a notebook's kernel are recognised, and passed on.

# %% [markdown]
# ## The time left
#
# It is the mean time of the finished items, times the number that remain, less what the current one has had.


# %%
#| exporti
def duration(seconds: float) -> str:
    """'40 s', '12 min' or '3.5 h'."""
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


@dataclass(eq=False)
class _Loop:
    label: str
    total: int | None
    began: float = field(default_factory=time.monotonic)
    done: int = 0
    spent: float = 0  # Seconds, on the items that are done.

    def state(self, now: float) -> str:
        if not (self.done and self.total):
            count = f"{self.done:,}/{self.total:,}" if self.total else f"{self.done:,}"
            return f"{self.label} {count} after {duration(now - self.began)}"
        left = max(self.spent / self.done * self.total - (now - self.began), 1)
        return f"{self.label} {self.done:,}/{self.total:,}, about {duration(left)} left"


# %%
assert _Loop("Epochs", 20, began=0, done=5, spent=300).state(now=360) == "Epochs 5/20, about 14 min left"

# %% [markdown]
# ## One reporter for all loops
#
# The thread lives as long as any loop does. The time of the next line outlives it, so a long series of short loops is reported too.


# %%
#| exporti
class _Reporter:
    def __init__(self) -> None:
        self.loops: list[_Loop] = []
        self.lock, self.idle = threading.RLock(), threading.Event()
        self.due = self.ended = float("-inf")

    def add(self, loop: _Loop, interval: float) -> None:
        with self.lock:
            if not self.loops:
                if loop.began - self.ended > interval:
                    self.due = loop.began + interval / 3
                self.idle = threading.Event()
                threading.Thread(target=self.report, args=(self.idle, interval), daemon=True).start()
            self.loops.append(loop)

    def remove(self, loop: _Loop) -> None:
        with self.lock:
            self.loops.remove(loop)
            if not self.loops:
                self.ended = time.monotonic()
                self.idle.set()

    def report(self, idle: threading.Event, interval: float) -> None:
        while not idle.wait(max(self.due - time.monotonic(), interval / 30)) and (loops := self.loops[:4]):
            now = time.monotonic()
            self.due = now + interval
            sys.stderr.write(f"{LINE_START}{'; '.join(loop.state(now) for loop in loops)}\n")
            sys.stderr.flush()


_reporter = _Reporter()


def logged(items: Iterable[Item], label: str, total: int | None = None) -> Iterator[Item]:
    """The items, with a line on standard error now and then."""
    if not (interval := float(os.environ.get("CELLMRI_PROGRESS") or 30)):
        yield from items
        return
    _reporter.add(loop := _Loop(label, len(items) if isinstance(items, Sized) else total), interval)
    try:
        for item in items:
            yield item
            loop.done, loop.spent = loop.done + 1, time.monotonic() - loop.began
    finally:
        _reporter.remove(loop)


# %% [markdown]
# Here the interval is a quarter of a second.

# %%
from contextlib import redirect_stderr
from io import StringIO

os.environ["CELLMRI_PROGRESS"] = "0.25"
with redirect_stderr(StringIO()) as log:
    for _fold in logged(range(2), "Folds"):
        for _epoch in logged(range(5), "Epochs"):
            time.sleep(0.1)
assert "Epochs" in log.getvalue()
print(log.getvalue())
