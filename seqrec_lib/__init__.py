"""Sequential recommendation: logs, models and one evaluator."""

# These load on first use, so that the command line starts without importing torch.
__lazy_modules__ = [
    "seqrec_lib.data.log",
    "seqrec_lib.datasets.sources",
    "seqrec_lib.evaluation.evaluator",
    "seqrec_lib.evaluation.run_cache",
    "seqrec_lib.evaluation.tuning",
    "seqrec_lib.io.reader",
    "seqrec_lib.models.base",
    "seqrec_lib.models.counting.item_knn",
    "seqrec_lib.models.counting.popularity",
    "seqrec_lib.models.counting.rules",
    "seqrec_lib.models.factors.lfm",
    "seqrec_lib.models.fusion.ralst",
    "seqrec_lib.models.neural.gru4rec",
    "seqrec_lib.models.neural.losses",
    "seqrec_lib.models.neural.model",
    "seqrec_lib.models.neural.network",
    "seqrec_lib.models.neural.sasrec",
    "seqrec_lib.models.registry",
    "seqrec_lib.models.saving",
    "seqrec_lib.runtime.workers",
    "seqrec_lib.training.checkpoints",
]

import seqrec_lib.runtime.fingerprint  # noqa: F401  (it records the sources' modification times)
from seqrec_lib.data.log import Log
from seqrec_lib.datasets.sources import load_dataset
from seqrec_lib.evaluation.evaluator import Result, evaluate
from seqrec_lib.evaluation.run_cache import run
from seqrec_lib.evaluation.tuning import tune
from seqrec_lib.io.reader import read_log
from seqrec_lib.models.base import Model
from seqrec_lib.models.counting.item_knn import ItemKNN
from seqrec_lib.models.counting.popularity import Popularity
from seqrec_lib.models.counting.rules import SequentialRules
from seqrec_lib.models.factors.lfm import LFM
from seqrec_lib.models.fusion.ralst import RALST
from seqrec_lib.models.neural.gru4rec import GRU4Rec
from seqrec_lib.models.neural.losses import register_loss
from seqrec_lib.models.neural.model import NeuralModel
from seqrec_lib.models.neural.network import Encoder
from seqrec_lib.models.neural.sasrec import SASRec
from seqrec_lib.models.registry import register_model
from seqrec_lib.models.saving import load_model
from seqrec_lib.runtime.workers import Workers
from seqrec_lib.training.checkpoints import resumable

__all__ = [
    "LFM",
    "RALST",
    "Encoder",
    "GRU4Rec",
    "ItemKNN",
    "Log",
    "Model",
    "NeuralModel",
    "Popularity",
    "Result",
    "SASRec",
    "SequentialRules",
    "Workers",
    "evaluate",
    "load_dataset",
    "load_model",
    "read_log",
    "register_loss",
    "register_model",
    "resumable",
    "run",
    "tune",
]
