"""A simulated shop whose clicks have planted structure, so that we know what a model ought to find."""

import numpy as np
import pandas as pd

FIRST_DAY = np.datetime64("2024-01-01", "s")
CATEGORY_SIZE = 20  # items
TRANSITION_PROBABILITIES = {"repeat": 0.15, "follow": 0.3, "combine": 0.25, "browse": 0.2, "jump": 0.1}


def simulate_clicks(sessions: int = 10_000, shelves: int = 30, days: int = 8, seed: int = 0) -> pd.DataFrame:
    """Return clicks. Each after a session's first is one of these transitions, where a shelf is a category:

    repeat   the last item again
    follow   the last item's fixed successor, which a rule of length 2 can learn
    combine  a successor fixed by the last item and the shelf of the one before, which needs a longer memory
    browse   any item on the shelf where the session began
    jump     any item, by popularity
    """
    rng, item_count = np.random.default_rng(seed), shelves * CATEGORY_SIZE
    popularity = rng.permutation(1 / np.arange(10, item_count + 10))
    popularity /= popularity.sum()
    successor, combined = rng.permutation(item_count), rng.integers(item_count, size=(2, item_count))
    lengths = 1 + rng.geometric(0.3, sessions)
    clicks = np.empty((lengths.max(), sessions), np.int64)
    clicks[0] = rng.choice(item_count, sessions, p=popularity)
    for t in range(1, len(clicks)):
        last, earlier = clicks[t - 1], clicks[max(t - 2, 0)]
        browsed = clicks[0] // CATEGORY_SIZE * CATEGORY_SIZE + rng.integers(CATEGORY_SIZE, size=sessions)
        options = [
            last,
            successor[last],
            combined[earlier // CATEGORY_SIZE % 2, last],
            browsed,
            rng.choice(item_count, sessions, p=popularity),
        ]
        clicks[t] = np.choose(
            rng.choice(len(TRANSITION_PROBABILITIES), sessions, p=list(TRANSITION_PROBABILITIES.values())),
            options,
        )
    seconds = rng.integers(days * 86_400, size=sessions) + rng.integers(5, 120, clicks.shape).cumsum(0)
    session, step = np.nonzero(np.arange(len(clicks)) < lengths[:, None])
    return pd.DataFrame(
        {"session": session, "item": clicks[step, session], "time": FIRST_DAY + seconds[step, session]}
    )
