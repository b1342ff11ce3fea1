"""The conclusions from a study of a user's log, and the command that fits the recommended model."""

import shlex
from dataclasses import fields
from textwrap import indent

import pandas as pd

from seqrec_lib.models.base import Model
from seqrec_lib.report.claims import EQUIVALENCE_MARGIN
from seqrec_lib.report.labels import MODEL_LABELS, get_label


def format_advice(
    order: pd.DataFrame, choice: pd.DataFrame, audit: pd.DataFrame, fit_arguments: list[str]
) -> str:
    """Return Markdown, from the tables of notebook 07, on whether order matters and which model to use."""
    shuffled = order.set_index("question").loc["order"]
    # The interval excludes the variance between seeds, so a small drop is no evidence.
    matters = shuffled["high"] < 0 and shuffled["a_value"] < (1 - EQUIVALENCE_MARGIN) * shuffled["b_value"]
    verdict = "**Order matters in this log.**" if matters else "**Order gives no clear gain in this log.**"
    evidence = (
        "With the training histories shuffled, RA_LST's NDCG@10 goes from {b_value:.4f} to {a_value:.4f} "
        "(95% interval of the change: {low:+.4f} to {high:+.4f})."
    ).format(**shuffled)
    test_ndcg, best = audit.set_index("model")["ndcg@10"], choice["b"].iloc[0]
    selected = choice.loc[choice["high"] >= 0, "a"].iloc[0]  # the rows are sorted by model complexity
    reason = (
        "No other model scores as high"
        if selected == best
        else f"It is the simplest model that {best}, the best, does not clearly beat"
    )
    model_name = next(name for name in MODEL_LABELS if get_label(name) == selected)
    overrides = choice.set_index("a")["options"].fillna("")[selected].split()
    command = [
        "seqrec",
        "fit",
        *fit_arguments,
        "--model",
        model_name,
        *overrides,
        "--out",
        "model.safetensors",
    ]
    return (
        f"- {verdict} {evidence}\n"
        f"- **Use {selected}.** {reason} on validation. On the test set its NDCG@10 is "
        f"{test_ndcg[selected]:.4f}, and that of plain popularity is {test_ndcg['Popularity']:.4f}. "
        f"To fit it:\n\n{indent(shlex.join(command), 6 * ' ')}\n"
    )


def format_overrides(model: Model) -> str:
    """Return a `--set` option for each numeric setting that differs from its default."""
    settings = {field.name: getattr(model, field.name) for field in fields(model)}
    return "".join(
        f" --set {name}={value}"
        for name, value in settings.items()
        if isinstance(value, int | float) and value != getattr(type(model), name)
    )
