import torch

from seqrec_lib.runtime import device


def test_overlapping_fits_restore_the_matmul_precision(monkeypatch):
    monkeypatch.setattr(device, "_has_avx512_without_amx", lambda: True)
    matmul = torch.backends.mkldnn.matmul
    original, first, second = matmul.fp32_precision, *(device.use_onednn_matmul(100) for _ in range(2))
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    assert matmul.fp32_precision == "bf16" != original
    second.__exit__(None, None, None)
    assert matmul.fp32_precision == original
