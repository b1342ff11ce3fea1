import os
import subprocess
import sys

import pytest
import torch
from helpers import all_scores, small_gru
from numpy.testing import assert_allclose
from torch.testing import assert_close

from seqrec_lib.models.neural.backends.cpu import CpuBackend
from seqrec_lib.models.neural.backends.reference import ReferenceBackend


@pytest.mark.parametrize("step_count", [1, 6])
def test_run_recurrence_gradients_match_reference_backend(step_count):
    torch.manual_seed(0)
    gates = torch.randn(step_count, 9, 57, requires_grad=True)
    recurrent = (torch.randn(19, 57) / 4).requires_grad_()
    carry, state = (torch.rand(step_count, 9) > 0.3).float(), torch.randn(9, 19)
    upstream = torch.randn(step_count, 9, 19)
    gradients = [
        torch.autograd.grad(
            backend.run_recurrence(gates, carry, state, recurrent), (gates, recurrent), upstream
        )
        for backend in (ReferenceBackend(), CpuBackend())
    ]
    assert_close(*gradients, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("loss", ["softmax", "bpr-max"])
def test_cpu_backend_training_matches_reference_backend(loss, ratings):
    models = [
        small_gru(loss=loss, layers=2, epochs=1, kernels=kernels).fit(ratings)
        for kernels in ("auto", "eager")
    ]
    assert_allclose(*(all_scores(model, ratings) for model in models), atol=0.02)
    assert_allclose(*(model.predict_ratings(ratings, ratings.to_frame()) for model in models), atol=0.02)


@pytest.mark.slow
def test_cpu_backend_gives_same_model_with_cold_and_warm_kernel_cache(tmp_path):
    code = """
import seqrec_lib as sr
model = sr.GRU4Rec(epochs=1, hidden=32, device="cpu").fit(sr.load_dataset("simulated-clicks"))
print(model.recommend(["1"])["score"].tolist())"""
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    first, second = (subprocess.check_output([sys.executable, "-c", code], env=environment) for _ in range(2))
    assert first == second
