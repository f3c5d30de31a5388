import os

import pytest

from rtfed.files import write_whole


@pytest.mark.skipif(os.name != "posix", reason="Windows cannot sync a folder")
def test_the_content_reaches_the_disk_before_its_name_and_the_folder_after_it(tmp_path, monkeypatch):
    file, synced = tmp_path / "file", []
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append((os.fstat(descriptor).st_ino, file.exists())))
    write_whole(file, b"content")
    assert synced == [(file.stat().st_ino, False), (tmp_path.stat().st_ino, True)]
