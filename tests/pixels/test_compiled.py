import errno
import importlib.util
import inspect
import os
import subprocess
import sys
import tempfile

import numba
import pytest
from numba.core import caching, compiler_lock, cpu, event

from shardrec.pixels import compiled

SOURCE = "from shardrec.pixels.compiled import compiled\n@compiled\ndef scaled(x):\n    return {} * x\n"


@pytest.fixture
def fresh(tmp_path, monkeypatch):
    """A function that defines the loop anew, as another process would. The cache is under `tmp_path`."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "loop.py").write_text(SOURCE.format(2))

    def define():
        spec = importlib.util.spec_from_file_location("loop", tmp_path / "loop.py")
        module = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, "loop", module)
        spec.loader.exec_module(module)
        return module.scaled

    return define


def comes_from_the_cache(loop):
    assert loop(21) == 42
    return bool(loop.stats.cache_hits)


def test_numbas_private_api_is_as_compiled_py_expects():
    changed = "Numba has changed: mend shardrec/pixels/compiled.py"
    assert isinstance(getattr(numba.njit(lambda: 0), "_cache", None), caching.NullCache), changed
    for method, parameters in {"__init__": 2, "load_overload": 3, "save_overload": 3, "flush": 1}.items():
        assert len(inspect.signature(getattr(caching.FunctionCache, method)).parameters) == parameters, changed
    assert {"acquire", "release"} <= set(dir(compiler_lock.global_compiler_lock)), changed
    assert hasattr(cpu.CPUTargetOptions, "_nrt"), changed


@pytest.mark.parametrize("kept", [0, 0.5])
@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_empty_or_cut_cache_file_is_replaced(fresh, tmp_path, suffix, kept):
    assert not comes_from_the_cache(fresh())
    (file,) = tmp_path.rglob(f"*.{suffix}")
    os.truncate(file, int(file.stat().st_size * kept))
    assert not comes_from_the_cache(fresh())
    assert comes_from_the_cache(fresh())


def failing(code):
    def fail(*arguments, **options):
        raise OSError(code, os.strerror(code))

    return fail


@pytest.mark.parametrize(
    ("module", "call", "code"), [(os, "replace", errno.ENOSPC), (tempfile, "TemporaryFile", errno.EROFS)]
)
def test_full_or_read_only_folder_only_costs_time(fresh, monkeypatch, module, call, code):
    monkeypatch.setattr(module, call, failing(code))
    assert not comes_from_the_cache(fresh())
    assert not comes_from_the_cache(fresh())


def test_disk_that_fills_during_an_upgrade_does_not_bring_old_code_back(fresh, tmp_path, monkeypatch):
    assert fresh()(1) == 2
    (tmp_path / "loop.py").write_text(SOURCE.format(30))
    replace, full = os.replace, failing(errno.ENOSPC)
    monkeypatch.setattr(os, "replace", lambda old, new: (full if new.endswith(".nbc") else replace)(old, new))
    assert [fresh()(1), fresh()(1)] == [30, 30]


def test_one_line_explains_a_cold_cache(fresh, monkeypatch, capsys):
    monkeypatch.setattr(compiled._NOTICE, "_given", False)
    numba.njit(lambda: 0)()
    assert capsys.readouterr().err == ""
    loop = fresh()
    assert [loop(1), loop(0.5)] == [2, 1]
    (line,) = capsys.readouterr().err.splitlines()
    assert "compiling" in line and "NUMBA_CACHE_DIR" in line

    monkeypatch.setattr(compiled._NOTICE, "_given", False)
    with event.install_recorder("numba:compile") as compilations:
        assert comes_from_the_cache(fresh())
    assert not compilations.buffer and capsys.readouterr().err == ""


def test_importing_shardrec_does_not_load_numba():
    script = "import sys, shardrec; sys.exit('numba' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
