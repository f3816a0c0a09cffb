import importlib.util

import numba
import numpy as np
from numba.core import caching
from numba.extending import overload

from cellmri.base.compiled import timed_when_warm


def test_a_loop_is_compiled_where_no_cache_can_be_written(tmp_path, monkeypatch):
    def read_only(locator):
        raise PermissionError

    locator = caching._CacheLocator
    monkeypatch.setattr(locator, "ensure_cache_path", read_only)
    script = tmp_path / "loop.py"
    script.write_text(
        "from cellmri.base.compiled import compiled\n@compiled\ndef last(values):\n    return values[-1]\n"
    )
    spec = importlib.util.spec_from_file_location("loop", script)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    assert module.last(np.arange(3)) == 2 and module.last.signatures
    assert not list(tmp_path.rglob("*.nbi"))


def test_a_trial_is_not_charged_for_compiling(monkeypatch):
    now = [0]
    for clock in ("cellmri.base.compiled.perf_counter", "numba.core.event.timer"):
        monkeypatch.setattr(clock, lambda: now[0])

    def identity(value):
        raise NotImplementedError

    @overload(identity)
    def slow_to_compile(value):
        now[0] += 100
        return lambda value: value

    def trial():
        now[0] += 2
        return numba.njit(lambda value: identity(value))(7)

    assert timed_when_warm(trial) == (7, 2) and now[0] > 100
