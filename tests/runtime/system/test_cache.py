import os
import subprocess
import sys

import pytest

from dualview.system.cache import get_cache_directory, load_or_build


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("DUALVIEW_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def get_or_store(value):
    return load_or_build("engines", "key", bytes, lambda: (value, value))


def find_entry():
    return next(path for path in get_cache_directory("engines").iterdir() if not path.suffix)


def test_concurrent_processes_build_once():
    program = (
        "import time; from dualview.system.cache import load_or_build\n"
        "def build(): print('built'); time.sleep(1); return b'x', b'x'\n"
        "load_or_build('engines', 1, bytes, build)"
    )
    processes = [
        subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) for _ in "ab"
    ]
    assert b"".join(process.communicate()[0] for process in processes) == b"built\n"


def test_corrupt_entry_is_rebuilt():
    assert (get_or_store(b"first"), get_or_store(b"second")) == (b"first", b"first")
    find_entry().write_bytes(find_entry().read_bytes()[:-1] + b"X")
    assert get_or_store(b"third") == b"third"


def test_failed_build_keeps_previous_entry():
    get_or_store(b"first")
    with pytest.raises(ZeroDivisionError):
        load_or_build("engines", "key", lambda _: None, lambda: 1 / 0)
    assert get_or_store(b"second") == b"first"


@pytest.mark.parametrize("mode", [0o777, 0o770, 0o1777])
@pytest.mark.parametrize("subdirectory", ["", "engines"])
def test_directory_writable_by_others_is_rejected(cache, subdirectory, mode):
    get_or_store(b"first")
    (cache / subdirectory).chmod(mode)
    with pytest.raises(PermissionError, match="other users can write"):
        get_or_store(b"second")


def test_entry_writable_by_others_is_not_loaded():
    get_or_store(b"first")
    find_entry().chmod(0o666)
    assert get_or_store(b"second") == b"second"
    assert os.stat(find_entry()).st_mode & 0o077 == 0
