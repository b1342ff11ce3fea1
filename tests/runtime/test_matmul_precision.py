import torch

from seqrec_lib.runtime.device import use_onednn_matmul


def test_use_onednn_matmul_keeps_float32_precision():
    matrix = torch.full((512, 512), 1 + 2**-20)
    with use_onednn_matmul(512):
        assert (matrix @ torch.eye(512)).equal(matrix)
