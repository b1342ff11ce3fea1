"""Converts model format 1, a JSON list of objects that is read as plain data, to format 2."""

import json
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd

from seqrec_lib.data.catalogue import Catalogue, RatingScale
from seqrec_lib.runtime.state import State, encode_json, flatten_state

type Node = Any  # a namespace of an object's fields and attributes, with its class name in `kind`

MODEL_NAMES = {
    "Popularity": "popularity",
    "ItemKNN": "item-knn",
    "SequentialRules": "rules",
    "LFM": "lfm",
    "GRU4Rec": "gru4rec",
    "SASRec": "sasrec",
    "RALST": "ra-lst",
}
NETWORK_KEYS = {
    "output": "item_embedding.weight",
    "output_bias": "item_bias.weight",
    "input": "input_embedding.weight",
    "item_rating": "item_rating_embedding.weight",
    "cue": "feature_embedding.weight",
    "rating": "rating_vector",
    "gain": "output_gain",
}
LAYER_KEYS = {
    "w": "input_weight",
    "skip": "residual_weight",
    "u": "recurrent_weight",
    "b": "bias",
    "qkv": "qkv_weight",
    "mix": "projection_weight",
    "up": "up_weight",
    "down": "down_weight",
    "up_bias": "up_bias",
    "distance": "distance_bias",
}
VECTOR_TABLES = ("rating", "gain", "skip", "b", "up_bias")  # stored as matrices of one row
RERANKER_KEYS = ("case_weight", "candidate_weight", "bias", "output_weight", "linear_weight")


def convert_format1(arrays: dict[str, np.ndarray]) -> tuple[dict[str, Any], State]:
    """Return the description and the state dict that format 2 has for the same model."""
    model = _parse_nodes(arrays)
    if model.kind == "TwoMembers":  # a fusion's first two members, whose settings its heads hold
        model._members = {}
        for head in model.heads.values():
            for role, member in zip(("long_term", "short_term"), _unwrap(head).members, strict=True):
                model._members.setdefault(role, member).heads |= member.heads
        model.settings |= model._members | {"rules": None, "knn": None}
        model.kind, model.gates, model._pair = "RALST", {}, model
    is_fusion, preference = model.kind == "RALST", model.heads.get("preference")
    heads = {
        task: _convert_fusion(model, task) if is_fusion else _convert_head(_unwrap(head), model)
        for task, head in model.heads.items()
    }
    catalogue = Catalogue(
        pd.Index(model.items), model.titles, model.popularity, _convert_scale(model.scale), model.repeats
    )
    calibration = None if is_fusion else _convert_calibration(preference)
    state = flatten_state(
        heads=heads, catalogue=catalogue, calibration=calibration, summary=encode_json(_summarize(model))
    )
    return _describe(model), state


def _parse_nodes(arrays: dict[str, np.ndarray]) -> Node:
    """Each node is a kind and lists of parts. A part is a JSON value, or [the index of an earlier node]."""
    values: list[Any] = []
    for index, (kind, *parts) in enumerate(json.loads(arrays["structure"].tobytes())):
        parts = [[values[each[0]] if isinstance(each, list) else each for each in part] for part in parts]
        mappings = [dict(zip(*pair, strict=True)) for pair in zip(parts[::2], parts[1::2], strict=False)]
        match kind:
            case "list" | "tuple" | "ids":
                values.append(parts[0])
            case "dict" | "table":
                values.append(mappings[0])
            case "tensor" | "array" | "device":
                values.append(arrays.get(str(index)))
            case "number":
                values.append(arrays[str(index)].item())
            case _:
                values.append(SimpleNamespace(**mappings[0] | mappings[1], kind=kind, settings=mappings[0]))
    return values[-1][0]


def _describe(model: Node) -> dict[str, Any]:
    settings = {
        name: _describe(each) if hasattr(each, "kind") else each for name, each in model.settings.items()
    }
    return {"name": MODEL_NAMES[model.kind], "settings": settings}


def _summarize(model: Node) -> dict[str, Any]:
    facts = {f"{task}_epochs": epochs for task, epochs in model.epochs_trained.items()}
    facts |= {name: trace[-1] for name, trace in model.traces.items()}
    facts |= {f"{task}_resumed_from": epoch for task, epoch in getattr(model, "resumed_from", {}).items()}
    facts |= {f"{task}_gate": gate for task, gate in getattr(model, "gates", {}).items() if gate}
    facts |= {name: value for name, value in vars(model).items() if name == "histories_without_target"}
    table = pd.DataFrame(model.validation_curve)
    columns = {"preference": table.filter(like="@"), "stars": table.filter(["rmse"])}
    curves = {task: each.dropna().to_dict("records") for task, each in columns.items() if not each.empty}
    members = {role: _summarize(each) for role, each in getattr(model, "_members", {}).items()}
    return {"facts": facts, "curves": curves, "traces": model.traces, "members": members}


def _unwrap(head: Node) -> Node:
    return head.head if head.kind == "FollowedBy" else head


def _convert_scale(scale: Node) -> RatingScale | None:
    return scale and RatingScale(**scale.settings)


def _convert_calibration(head: Node) -> dict[str, Any] | None:
    if not (head and head.kind == "FollowedBy" and head.curve.kind == "Preference"):
        return None
    return head.curve.calibration.settings | {"log_smoothing": head.curve.faint}


def _convert_head(head: Node, model: Node) -> dict[str, Any]:
    match head.kind:
        case "PopularityHead":
            return {"counts": head.counts}
        case "NeighbourHead":
            table = {"offsets": head.bounds, "items": head.nearest, "similarities": head.similarity}
            return {"popularity": head.popularity, "neighbours": table}
        case "RuleHead":
            return {
                "popularity": head.popularity,
                "patterns": head.patterns.settings,
                "history_count": model.histories,
            }
        case "FactorHead":
            return {
                "factors": head.factors.settings,
                "history_hashes": head.trained,
                "scale": _convert_scale(head.target.scale),
            }
        case "PosteriorHead":
            prior = {
                "precision": head.prior.precision,
                "precision_mean": head.prior.pull,
                "neighbour_term": head.prior.lean,
            }
            noise = {
                "variance": head.noise.variance,
                "drift_variance": head.noise.drift,
                "drift_decay": head.noise.fade,
            }
            return {
                "scale": _convert_scale(head.scale),
                "item_vectors": head.items,
                "prior": prior,
                "noise": noise,
            }
        case "NetworkHead":
            cues, weights = head.network.cues, {}
            for key, table in head.weights.tables.items():
                name = key.rstrip("0123456789")
                new_key = (
                    NETWORK_KEYS.get(key) or f"encoder.layers.{key.removeprefix(name)}.{LAYER_KEYS[name]}"
                )
                weights[new_key] = table[0] if name in VECTOR_TABLES else table
            return weights | {
                "features": {"scale": _convert_scale(cues.scale), "era_starts": cues.era_starts},
                "scale": _convert_scale(head.network.scale),
                "demotes_seen": getattr(head.answer, "spared_seen", False),
            }
    raise ValueError(f"it holds an unknown {head.kind}")


def _convert_fusion(model: Node, task: str) -> dict[str, Any]:
    head, members, calibrations = model.heads[task], {}, {}
    for role, member in model._members.items():
        if task in member.heads:
            members[role] = _convert_head(_unwrap(member.heads[task]), member)
            calibrations[role] = _convert_calibration(member.heads[task])
    pair = _convert_combiner(model._pair.heads[task], model) if len(members) > 2 else None
    return {
        "members": members,
        "calibrations": calibrations,
        "combiner": _convert_combiner(head, model),
        "pair": pair,
    }


def _convert_combiner(head: Node, model: Node) -> dict[str, Any]:
    blend, scale = _unwrap(head), _convert_scale(model.scale)
    if blend.kind == "Mixture":
        return {"theta": blend.theta, "scale": scale if blend.long_term.curve.kind == "Clipping" else None}
    gate, reranker = blend.gate, blend.correction
    return {
        "item_features": blend.signals,
        "demotes_seen": blend.hides_seen,
        "scale": scale if blend.kind == "BlendedRatings" else None,
        "fixed_theta": blend.fixed_theta,
        "calibration": _convert_calibration(head),
        "gate": gate
        and {
            "standardizer": gate.standard.settings,
            "bias": gate.level,
            "weight": gate.slopes,
            "spread": gate.spread,
        },
        "reranker": reranker
        and dict(zip(RERANKER_KEYS, reranker.layers, strict=True))
        | {
            "case_standardizer": reranker.of_case.settings,
            "candidate_standardizer": reranker.of_candidate.settings,
        },
    }
