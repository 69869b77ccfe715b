import mailbox
import os

import pytest

from nbmilter.store.files import deliver_to_maildir


def test_messages_arrive_whole_private_and_in_order(tmp_path):
    folder = tmp_path / "not" / "yet" / "there"
    contents = [b"Subject: %d\n\n\xff\r" % number for number in range(20)]
    names = [deliver_to_maildir(folder, content) for content in contents]
    assert names == sorted(mailbox.Maildir(folder).keys())
    assert [(folder / "new" / name).read_bytes() for name in names] == contents
    assert (folder / "new" / names[0]).stat().st_mode & 0o077 == 0


def test_a_failed_write_leaves_no_file(tmp_path, monkeypatch):
    first = deliver_to_maildir(tmp_path, b"first")

    def full_disk(_descriptor):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        deliver_to_maildir(tmp_path, b"second")
    assert [path.name for path in tmp_path.glob("*/*")] == [first]
