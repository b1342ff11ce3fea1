import os

import pytest

from seqrec_lib.datasets import log_cache, sources


@pytest.mark.parametrize("event", ["nothing", "edited", "ties", "item.npy", "users.arrow", "metadata.json"])
def test_open_log_caches_a_large_log_until_it_is_stale(event, tmp_path, monkeypatch):
    read_calls, read_log, file = [], sources.read_log, tmp_path / "log.csv"
    monkeypatch.setattr(log_cache, "MIN_CACHED_BYTES", 0)
    monkeypatch.setattr(
        sources, "read_log", lambda *args, **kwargs: read_calls.append(1) or read_log(*args, **kwargs)
    )
    file.write_text("user,item,rating,time\né,007,4,1\né,b,3,2\n")
    sources.open_log(str(file))
    if event == "edited":  # with the same size and mtime
        before = file.stat()
        file.write_text(file.read_text().replace(",4,", ",5,"))
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    for entry in (tmp_path / "cache").rglob(event):
        entry.write_bytes(entry.read_bytes()[:-4] + b"\x7f" * 4)
    ties = "shuffle" if event == "ties" else "auto"
    reopened, expected = sources.open_log(str(file), ties), read_log(file, ties=ties)
    assert (reopened.digest, reopened.report()) == (expected.digest, expected.report())
    assert len(read_calls) == (1 if event == "nothing" else 2)
