import os
import stat
from contextlib import suppress

import pytest

from appliance.errors import InputError
from appliance.files import new_folder, replacing


def test_an_interrupted_output_leaves_the_old_file_and_nothing_else(tmp_path):
    (tmp_path / "a").write_text("old")
    with suppress(KeyboardInterrupt), replacing(tmp_path / "a") as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"a": "old"}


def test_an_output_keeps_its_link_and_its_permissions(tmp_path):
    (tmp_path / "a").touch(0o600)
    (tmp_path / "link").symlink_to("a")
    with replacing(tmp_path / "link") as file:
        file.write(b"new")
    assert ((tmp_path / "a").read_text(), stat.S_IMODE((tmp_path / "a").stat().st_mode)) == ("new", 0o600)


def test_a_pipe_is_written_and_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with open(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as far_end:
        with replacing(tmp_path / "pipe") as file:
            file.write(b"new")
        assert far_end.read() == b"new"


@pytest.mark.parametrize("existed", [False, True])
def test_an_interrupted_folder_is_left_as_it_was_found(tmp_path, existed):
    out = tmp_path if existed else tmp_path / "new"
    with suppress(KeyboardInterrupt), new_folder(out):
        (out / "train").mkdir()
        (out / "train/1").touch()
        (out / "list").touch()
        raise KeyboardInterrupt
    assert not list(tmp_path.iterdir())


def test_a_folder_in_use_is_refused_and_kept(tmp_path):
    (tmp_path / "mine").touch()
    with pytest.raises(InputError, match="is not empty"), new_folder(tmp_path):
        pass
    assert (tmp_path / "mine").exists()
