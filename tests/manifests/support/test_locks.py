"""File systems that have no locks."""

import errno
import fcntl
import os

import pytest

from manifests import InputError, InputWarning
from manifests.support.locks import exclusive

pytestmark = pytest.mark.filterwarnings("ignore:.*flock")


def without_locks(monkeypatch, code):
    def flock(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "flock", flock)


@pytest.mark.parametrize("code", [errno.ENOLCK, errno.EOPNOTSUPP])
def test_work_goes_on_with_a_warning(tmp_path, monkeypatch, code):
    without_locks(monkeypatch, code)
    with pytest.warns(InputWarning, match="cannot be locked"), exclusive(tmp_path / "r.h5"):
        (tmp_path / "r.h5").touch()
    assert os.listdir(tmp_path) == ["r.h5"]


def test_a_lock_that_is_only_a_file_is_named(tmp_path, monkeypatch):
    without_locks(monkeypatch, errno.ENOSYS)  # filelock then takes the file's existence as the lock
    with (
        exclusive(tmp_path / "r.h5"),
        pytest.raises(InputError, match=r"remove .*\.r\.h5\.lock"),
        exclusive(tmp_path / "r.h5"),
    ):
        pass
