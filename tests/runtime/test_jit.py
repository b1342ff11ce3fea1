from seqrec_lib.runtime.jit import kernel


def test_kernel_runs_without_a_writable_cache_directory(monkeypatch):
    """As in a read-only installation, for a user with no home directory."""
    monkeypatch.setattr("numba.core.caching.CacheImpl._locator_classes", [])
    assert kernel(lambda x: 2 * x)(21) == 42
