"""The disk cache of compiled code, on a kernel that compiles in a moment."""

import errno
import importlib.util
import inspect
import os
import shutil
import sys
import tempfile
from pathlib import Path

import numba
import numpy as np
import pytest
from numba.core.caching import FunctionCache, NullCache

from neuralcf.engines.cpu import compiling, kernel_cache

SOURCE = """
from neuralcf.engines.cpu.compiling import kernel

@kernel
def first_times(values, factor):
    return values[0] * factor
"""
NOBODY = 65534


class Project:
    """A module with one kernel, in a folder that other users may read."""

    def __init__(self, folder, monkeypatch):
        self.folder = folder
        self.monkeypatch = monkeypatch
        self.source = folder / "tiny.py"
        self.source.write_text(SOURCE)
        self.cache = folder / "cache"

    def import_kernel(self):
        """Import the module afresh, as another process would."""
        spec = importlib.util.spec_from_file_location("tiny", self.source)
        module = importlib.util.module_from_spec(spec)
        self.monkeypatch.setitem(sys.modules, "tiny", module)
        compiling._source_digest.cache_clear()
        spec.loader.exec_module(module)
        return module.first_times

    def compiles(self, dtype=np.int64):
        """Call the kernel of a fresh import, check its answer, and say whether it was compiled."""
        kernel = self.import_kernel()
        assert kernel(np.array([7], dtype), 3) == 21
        return bool(kernel.dispatcher().stats.cache_misses)

    def files(self):
        return sorted(self.folder.rglob("*.kernel"))


@pytest.fixture
def project(monkeypatch):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o755)
        monkeypatch.setattr(sys, "dont_write_bytecode", True)
        # Numba reads its environment again whenever it compiles.
        monkeypatch.setenv("NUMBA_CACHE_DIR", str(folder / "cache"))
        monkeypatch.setenv("HOME", str(folder / "home"))
        monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
        numba.config.reload_config()
        kernel_cache._warn_once.cache_clear()
        yield Project(folder, monkeypatch)
    monkeypatch.undo()
    numba.config.reload_config()


def test_code_is_compiled_once_for_each_set_of_types(project):
    assert [project.compiles(), project.compiles(np.float32)] == [True, True]
    assert [project.compiles(), project.compiles(np.float32)] == [False, False]
    assert [path.parent.parent for path in project.files()] == [project.cache] * 2


def test_numbas_private_cache_interface_is_as_we_use_it():
    """The test above notices a change in how results are stored, and this one in who is asked."""
    methods = {name for name in dir(NullCache) if not name.startswith("_")}
    assert methods == {"cache_path", "load_overload", "save_overload", "enable", "disable", "flush"}
    for name in "load_overload", "save_overload":
        ours, theirs = (getattr(kind, name) for kind in (kernel_cache.KernelCache, NullCache))
        assert list(inspect.signature(ours).parameters) == list(
            inspect.signature(theirs).parameters
        )
    dispatcher = numba.njit(lambda: None)
    assert type(dispatcher._cache) is NullCache
    assert "self._cache = FunctionCache(" in inspect.getsource(dispatcher.enable_caching)
    codegen = dispatcher.targetctx.codegen()
    assert codegen.magic_tuple()[1:] == (
        codegen._get_host_cpu_name(),
        codegen._get_host_cpu_features(),
    )
    assert "magic_tuple()" in inspect.getsource(FunctionCache._index_key)


def test_one_module_uses_that_interface():
    package = Path(kernel_cache.__file__).parents[2]
    words = "numba.core.caching", "._cache =", "cache=True", "enable_caching", "CompileResult"
    users = [
        path.name
        for path in package.rglob("*.py")
        if any(word in path.read_text() for word in words)
    ]
    assert users == ["kernel_cache.py"]


@pytest.mark.parametrize("part", range(3), ids=["system", "name", "features"])
def test_unlike_processors_never_share_a_file(project, part, monkeypatch):
    assert project.compiles()
    (own_file,) = project.files()
    codegen = project.import_kernel().dispatcher().targetctx.codegen()
    other = list(codegen.magic_tuple())
    other[part] += "-other"
    with monkeypatch.context() as patch:
        patch.setattr(codegen, "magic_tuple", lambda: tuple(other))
        assert project.compiles()
    (other_file,) = set(project.files()) - {own_file}
    assert not project.compiles()
    shutil.copy(other_file, own_file)
    assert project.compiles()


def test_changed_source_is_compiled_again_even_if_it_changed_under_a_running_program(project):
    old_kernel = project.import_kernel()
    project.source.write_text(SOURCE.replace("* factor", "+ factor"))
    compiling._source_digest.cache_clear()
    assert old_kernel(np.array([7]), 3) == 21
    assert project.import_kernel()(np.array([7]), 3) == 10


def test_a_change_in_an_imported_module_counts(project, monkeypatch):
    assert project.compiles()
    edited = project.folder / "edited.py"
    edited.write_text(Path(compiling.__file__).read_text() + "# An edit.\n")
    monkeypatch.setattr(compiling, "__file__", str(edited))
    assert project.compiles()


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:10],
        lambda data: data[:-1],
        lambda data: bytes(len(data)),
        lambda data: data[:1000] + bytes([data[1000] ^ 1]) + data[1001:],
    ],
    ids=["empty", "cut early", "cut late", "zeros", "one bit"],
)
def test_a_damaged_file_is_replaced(project, damage):
    assert project.compiles()
    (path,) = project.files()
    path.write_bytes(damage(path.read_bytes()))
    assert project.compiles()
    assert not project.compiles()


def test_a_full_disk_costs_only_the_caching(project, monkeypatch, caplog):
    def fill_up(path, _):
        path.touch()
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", fill_up)
    assert [project.compiles(), project.compiles()] == [True, True]
    assert caplog.text.count("could not be cached (No space left on device)") == 1
    assert not [path for path in project.cache.rglob("*") if path.is_file()]


def test_a_folder_that_cannot_be_made_gives_way_to_the_next(project):
    project.cache.touch()
    (project.folder / "__pycache__").touch()
    assert [project.compiles(), project.compiles()] == [True, False]
    (path,) = project.files()
    assert path.is_relative_to(project.folder / "home")


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
def test_a_warm_read_only_cache_is_used(project):
    assert project.compiles()
    (path,) = project.files()
    for folder in path.parent, project.cache, project.folder:
        folder.chmod(0o555)
    user = os.geteuid()
    os.seteuid(user or NOBODY)  # Permissions do not bind root.
    try:
        with pytest.raises(PermissionError):
            (path.parent / "new").touch()
        compiled = project.compiles()
    finally:
        os.seteuid(user)
    assert not compiled
