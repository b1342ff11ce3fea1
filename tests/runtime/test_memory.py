import pytest

from seqrec_lib.runtime import memory
from seqrec_lib.runtime.atomic_write import write_atomically


@pytest.mark.parametrize(
    ("membership", "file"), [("0::/a/b", "a/memory.max"), ("4:memory:/a", "memory/a/memory.limit_in_bytes")]
)
def test_get_memory_limit_reads_the_cgroups(membership, file, tmp_path, monkeypatch):
    for name, content in {"cgroup": membership, file: "123456\n", "a/b/memory.max": "max\n"}.items():
        write_atomically(tmp_path / name, content)
    monkeypatch.setattr(memory, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(memory, "CGROUP_MEMBERSHIP", tmp_path / "cgroup")
    assert memory.get_memory_limit() == 123456
