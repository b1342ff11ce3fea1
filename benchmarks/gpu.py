"""Times training on a GPU, and checks it against the CPU: python -m benchmarks.gpu DATA

It needs no Jupyter or pooch. With `--device cpu` it runs the same steps where there is no GPU.
"""

import sys
import time
from collections.abc import Iterator
from dataclasses import replace
from statistics import median
from typing import Annotated, Any

import numpy as np
import pandas as pd
import torch
import typer

import seqrec_lib as sr
from benchmarks.common import CORNAC_EQUIVALENT_SETTINGS
from benchmarks.comparison import Runner, run_comparison
from seqrec_lib.data.log import Queries
from seqrec_lib.data.protocols import select_protocol
from seqrec_lib.data.splits import prepare_for_training, split_log
from seqrec_lib.runtime.device import select_device

# The devices draw different random numbers, so agreement needs training that draws none there.
NO_DRAWS: dict[str, Any] = {"loss": "softmax", "input_dropout": 0, "hidden_dropout": 0, "epochs": 1}
TOLERANCE = 0.02  # of the standard deviation of the scores
SAMPLE_EVENTS = 20_000


def check_agreement(log: sr.Log, device: str) -> Iterator[dict[str, Any]]:
    """Compare each model's scores with the CPU's, and with those of a second fit with the same seed."""
    sample = log.select_events(np.arange(len(log)) < SAMPLE_EVENTS)
    queries, gru, lfm = Queries.from_log(sample), sr.GRU4Rec(**NO_DRAWS), sr.LFM(epochs=2)
    for model in (lfm, gru, sr.RALST(long_term=lfm, short_term=gru)):
        cpu, first, second = (
            replace(model, device=each).fit(sample).create_scorer(queries)(slice(0, 100)).cpu()
            for each in ("cpu", device, device)
        )
        difference = float((cpu - first).square().mean().sqrt() / cpu.std())
        yield {
            "Model": model.name,
            "RMS difference": difference,
            "Agrees": difference <= TOLERANCE,
            "Repeats": first.equal(second),
        }


def time_epochs(model: sr.NeuralModel, log: sr.Log) -> dict[str, Any]:
    """An epoch ends by reading its loss, so the clock never stops before the device does."""
    times = [time.perf_counter()]
    trainer = model.create_trainer(log, "preference")
    for _ in range(4):
        trainer.train_epoch()
        times.append(time.perf_counter())
    first, *later = np.diff(times)
    return {"Seconds": median(later), "First epoch": first}


def measure_jobs(log: sr.Log, device: str) -> Iterator[dict[str, Any]]:
    protocol = select_protocol(log)
    train = prepare_for_training(split_log(log, protocol).train, protocol)
    models = {
        "GRU4Rec epoch": sr.GRU4Rec(device=device),
        "GRU4Rec epoch, lanes=256": sr.GRU4Rec(device=device, lanes=256),
        "GRU4Rec epoch, kernels=eager": sr.GRU4Rec(device=device, kernels="eager"),
        "SASRec epoch": sr.SASRec(device=device),
    }
    yield from ({"Job": job, **time_epochs(model, train)} for job, model in models.items())
    start_time, metrics = time.perf_counter(), sr.evaluate(sr.RALST(device=device), log).metrics
    scores = {name: metrics[name] for name in ("ndcg@10", "rmse") if name in metrics}
    yield {"Job": "evaluate(RALST())", "Seconds": time.perf_counter() - start_time, **scores}


def compare_with_cornac(log: sr.Log, device: str, python: str) -> Iterator[dict[str, Any]]:
    split = split_log(log, select_protocol(log))
    model = sr.GRU4Rec(**CORNAC_EQUIVALENT_SETTINGS, lanes=256, device=device)
    yield {"Job": "GRU4Rec epoch, Cornac's work", **time_epochs(model, split.train)}
    settings = {"batch_size": 256, "n_epochs": 1, "device": device}
    (row,) = run_comparison(
        [Runner("Cornac", "peers.prepare_cornac_gru4rec", settings, 1)], split, [], python
    )
    yield {"Job": "The same in Cornac", "Seconds": row["seconds"]}


def main(
    data: Annotated[str, typer.Argument(help="A data set's name, or a Parquet file of `log.to_frame()`.")],
    device: str = "cuda",
    cornac: Annotated[str | None, typer.Option(help="A Python that has Cornac.")] = None,
) -> None:
    card = torch.cuda.get_device_name(device) if select_device(device).type == "cuda" else "no GPU"
    log = sr.read_log(data, ties="file") if data.endswith(".parquet") else sr.load_dataset(data)
    print(f"{card}; {torch.get_num_threads()} CPU threads; torch {torch.__version__}\n{log}\n", flush=True)
    checks = pd.DataFrame(check_agreement(log, device))
    print(checks.to_markdown(index=False, floatfmt=".2g"), end="\n\n", flush=True)
    rows = [*measure_jobs(log, device), *(compare_with_cornac(log, device, cornac) if cornac else [])]
    print(pd.DataFrame(rows).replace(np.nan, None).to_markdown(index=False, floatfmt=".4g"))
    if not checks[["Agrees", "Repeats"]].all(axis=None):
        sys.exit("Error: the devices disagree, or a seed does not repeat.")


if __name__ == "__main__":
    typer.run(main)
