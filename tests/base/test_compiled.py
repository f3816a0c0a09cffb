import importlib.util

import numpy as np
from numba.core import caching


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
