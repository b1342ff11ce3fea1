"""A captured step trains as an eager one does, and a GPU gives what the CPU gives."""

from dataclasses import replace
from itertools import count

import pytest
import torch
from custom_models import ConvEncoder
from graph_emulator import EmulatedBackend, EmulatedStep, UncapturedBackend
from helpers import all_scores, every_model, small_conv, small_fusion, small_gru, small_sasrec
from numpy.testing import assert_allclose, assert_array_equal

import seqrec_lib as sr
from seqrec_lib.models.neural.backends import selection
from seqrec_lib.models.neural.backends.cuda import WARMUP_STEP_COUNT, CudaBackend
from seqrec_lib.models.neural.backends.reference import ReferenceBackend
from seqrec_lib.models.neural.losses import LOSSES
from seqrec_lib.training import checkpoints

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="There is no CUDA GPU.")
every_device = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
# The two devices draw different random numbers, so agreement needs training that draws none there.
NO_DRAWS = {"loss": "softmax", "input_dropout": 0, "hidden_dropout": 0}
GRU_SETTINGS = [
    *({"loss": loss} for loss in LOSSES),
    *({"cell": cell} for cell in ("lstm", "rnn")),
    *({"input": kind} for kind in ("one-hot", "embedding")),
    {"layers": 2},
    {"earlier_inputs": 0.5},
    {"optimizer": "adagrad"},
    {"negatives": 0},
]
NETWORKS = {str(settings): small_gru(feedback="implicit", **settings) for settings in GRU_SETTINGS}
NETWORKS |= {"both heads": small_gru(), "sasrec": small_sasrec(), "custom encoder": small_conv()}


@pytest.fixture
def fit_with(monkeypatch, ratings):
    """Returns a function that fits a model with a back end, and returns its weights."""

    def fit_model(backend_class, model):
        selection.select_backend.cache_clear()
        for name in ("CpuBackend", "CudaBackend"):
            monkeypatch.setattr(selection, name, backend_class)
        return {
            task: head.state_dict() for task, head in replace(model).fit(ratings).fitted_state.heads.items()
        }

    yield fit_model
    selection.select_backend.cache_clear()


def remove_draws(model):
    if model.members():
        return replace(model, short_term=remove_draws(model.short_term))
    return replace(model, **NO_DRAWS) if isinstance(model, sr.NeuralModel) else model


@every_device
@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.filterwarnings("error:The training step")
def test_replayed_step_gives_the_weights_of_eager_training(name, device, fit_with):
    model, capture_count = replace(NETWORKS[name], device=device), EmulatedStep.capture_count
    replayed = fit_with(EmulatedBackend if device == "cpu" else CudaBackend, model)
    torch.testing.assert_close(replayed, fit_with(UncapturedBackend, model), rtol=0, atol=0)
    assert device == "cuda" or EmulatedStep.capture_count == capture_count + len(replayed)


def test_emulator_detects_a_number_that_changes_between_steps(fit_with, monkeypatch):
    forward, scales = ConvEncoder.forward, iter([1, 2, 3] * 1000)
    monkeypatch.setattr(ConvEncoder, "forward", lambda self, x, *rest: forward(self, x * next(scales), *rest))
    model = small_conv(feedback="implicit", epochs=1)
    replayed, scales = fit_with(EmulatedBackend, model), iter([1, 2, 3] * 1000)
    with pytest.raises(AssertionError, match="not equal"):
        torch.testing.assert_close(replayed, fit_with(UncapturedBackend, model), rtol=0, atol=0)


@every_device
def test_step_that_reads_a_value_runs_eagerly_with_one_warning(device, fit_with, monkeypatch):
    forward = ConvEncoder.forward
    monkeypatch.setattr(
        ConvEncoder, "forward", lambda self, x, *rest: forward(self, x / x.detach().std().item(), *rest)
    )
    model = small_conv(feedback="implicit", device=device)
    with pytest.warns(UserWarning, match="without a CUDA graph.*_local_scalar_dense") as caught:
        weights = fit_with(EmulatedBackend if device == "cpu" else CudaBackend, model)
    assert len(caught) == 1
    torch.testing.assert_close(weights, fit_with(UncapturedBackend, model), rtol=0, atol=0)


@every_device
def test_failed_capture_runs_eagerly_with_one_warning(device, fit_with, monkeypatch):
    forward, calls = ConvEncoder.forward, count(1)

    def synchronize_during_capture(self, *arguments):
        if next(calls) == WARMUP_STEP_COUNT + 1:
            if device == "cpu":
                raise RuntimeError("operation not permitted when stream is capturing")
            torch.cuda.synchronize()
        return forward(self, *arguments)

    monkeypatch.setattr(ConvEncoder, "forward", synchronize_during_capture)
    model = small_conv(feedback="implicit", device=device, input_dropout=0)
    with pytest.warns(UserWarning, match="its capture failed") as caught:
        weights = fit_with(EmulatedBackend if device == "cpu" else CudaBackend, model)
    assert len(caught) == 1
    torch.testing.assert_close(weights, fit_with(UncapturedBackend, model), rtol=0, atol=0)


@every_device
def test_cuda_arithmetic_matches_the_reference(device, fit_with):
    model = small_gru(device=device, **NO_DRAWS)
    torch.testing.assert_close(
        fit_with(UncapturedBackend, model), fit_with(ReferenceBackend, model), rtol=0, atol=1e-4
    )


@needs_gpu
@every_model
def test_gpu_scores_and_metrics_agree_with_the_cpu(make, ratings, monkeypatch):
    monkeypatch.setattr(torch.nn.Dropout, "forward", lambda self, values: values)
    cpu, gpu = (replace(remove_draws(make()), device=device) for device in ("cpu", "auto"))
    assert gpu.torch_device.type == "cuda"
    assert_allclose(all_scores(gpu.fit(ratings), ratings), all_scores(cpu.fit(ratings), ratings), atol=0.02)
    assert sr.evaluate(gpu, ratings).metrics == pytest.approx(sr.evaluate(cpu, ratings).metrics, abs=0.01)


@needs_gpu
def test_sampled_training_reaches_the_cpus_quality(clicks):
    cpu, gpu = (
        sr.evaluate(small_gru(epochs=15, device=each), clicks, "sessions").metrics for each in ("cpu", "cuda")
    )
    assert gpu == pytest.approx(cpu, abs=0.03)


@needs_gpu
@pytest.mark.parametrize("create_model", [small_sasrec, small_conv, small_fusion])
def test_gpu_fit_is_reproducible_resumable_and_loads_on_the_cpu(create_model, ratings, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "MIN_SAVE_INTERVAL_SECONDS", 0)
    model = create_model(device="cuda", epochs=3)
    expected = all_scores(model.fit(ratings), ratings)
    with pytest.raises(KeyboardInterrupt), sr.resumable():
        next(model.iter_fit(ratings, "leave-one-out", every_epoch=True))
        raise KeyboardInterrupt
    with sr.resumable() as resumption:
        assert_array_equal(all_scores(model.fit(ratings), ratings), expected)
    assert resumption.restored_seconds > 0
    model.save(tmp_path / "model")
    assert_array_equal(all_scores(sr.load_model(tmp_path / "model"), ratings), expected)
    assert_allclose(all_scores(sr.load_model(tmp_path / "model", "cpu"), ratings), expected, atol=1e-3)


def test_device_cuda_without_a_gpu_is_an_error(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert sr.GRU4Rec().torch_device.type == "cpu"
    with pytest.raises(ValueError, match="no CUDA GPU"):
        sr.GRU4Rec(device="cuda")


def test_device_auto_selects_a_gpu_for_every_member(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert {member.torch_device.type for member in sr.RALST().members().values()} == {"cuda"}
