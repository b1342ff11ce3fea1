"""Simulated files with the layout, size and skew of all of YOOCHOOSE and Netflix, for benchmarks."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv
from tqdm import tqdm

CLICK_COUNT, SESSION_COUNT, PRODUCT_COUNT = 33_003_944, 9_249_729, 52_739
RATING_COUNT, USER_COUNT, MOVIE_COUNT = 100_480_507, 480_189, 17_770
MAX_RATINGS_PER_USER, MAX_RATINGS_PER_MOVIE = 17_653, 232_944
HEADERLESS_CSV = csv.WriteOptions(include_header=False, quoting_style="none")


def write_yoochoose(directory: Path, fraction: float = 1) -> None:
    """Write 183 days of sessions. Of next clicks, 25% repeat the item and 25% move to the adjacent one."""
    rng = np.random.default_rng(0)
    session_count, click_count = int(fraction * SESSION_COUNT), int(fraction * CLICK_COUNT)
    is_single_click = rng.random(session_count) < 0.136
    length_weight = np.where(is_single_click, 0, rng.gamma(0.4, size=session_count))
    lengths = 2 - is_single_click
    lengths += rng.multinomial(click_count - lengths.sum(), length_weight / length_weight.sum())
    popularity = np.exp(2.5 * np.sort(rng.standard_normal(PRODUCT_COUNT)).clip(max=2.7))
    ids = 214_500_000 + rng.permutation(8 * PRODUCT_COUNT)[:PRODUCT_COUNT]
    directory.mkdir(parents=True, exist_ok=True)
    with (directory / "yoochoose-clicks.dat").open("wb") as file:
        for part in tqdm(np.array_split(np.arange(session_count), 32), "writing clicks"):
            session = np.repeat(part, lengths[part])
            first_event, transition_draw = np.searchsorted(session, session), rng.random(len(session))
            item = rng.choice(PRODUCT_COUNT, len(session), p=popularity / popularity.sum())
            event = np.arange(len(session))
            last_jump = np.maximum.accumulate(
                np.where((transition_draw > 0.5) | (event == first_event), event, 0)
            )
            neighbour_steps = np.cumsum(transition_draw < 0.25)
            item = (item[last_jump] - (neighbour_steps - neighbour_steps[last_jump])).clip(min=0)
            elapsed = np.cumsum(rng.integers(1_000, 200_000, len(session)))
            session_start = 1_396_310_400_000 + session * (183 * 86_400_000 // session_count)
            time = session_start + elapsed - elapsed[first_event]
            text = pc.replace_substring(pa.array(time, pa.timestamp("ms", "UTC")).cast(pa.string()), " ", "T")
            columns = [session + 1, text, ids[item], np.zeros(len(session), np.int8)]
            csv.write_csv(pa.table(columns, list("abcd")), file, HEADERLESS_CSV)


def write_netflix(kaggle_directory: Path, prize_directory: Path, fraction: float = 1) -> None:
    """Write the same ratings in both layouts. Users rate in batches, so many of their dates are tied."""
    rng, user_count = np.random.default_rng(0), int(fraction * USER_COUNT)
    rating_counts = np.exp(2.1 * rng.standard_normal(MOVIE_COUNT))
    for _ in range(20):
        rating_counts = rating_counts * fraction * RATING_COUNT / rating_counts.sum()
        rating_counts = rating_counts.clip(1, fraction * MAX_RATINGS_PER_MOVIE)
    activity = np.exp(1.25 * rng.standard_normal(user_count))
    max_activity = MAX_RATINGS_PER_USER * USER_COUNT / RATING_COUNT
    activity = (activity / activity.mean()).clip(max=max_activity).astype(np.float32)
    ids, first_day = rng.permutation(2_649_429)[:user_count] + 1, rng.integers(10_900, 12_900, user_count)
    user_factors, movie_factors = rng.normal(0, 0.5, (user_count, 2)), rng.normal(0, 0.8, (MOVIE_COUNT, 2))
    kaggle_directory.mkdir(parents=True, exist_ok=True)
    (prize_directory / "training_set").mkdir(parents=True, exist_ok=True)
    activity_cdf = np.cumsum(activity, dtype=np.float64) / activity.sum(dtype=np.float64)
    for number, movies in enumerate(np.array_split(np.arange(MOVIE_COUNT), 4), 1):
        with (kaggle_directory / f"combined_data_{number}.txt").open("wb") as file:
            for movie in tqdm(movies, f"writing ratings, {number} of 4"):
                user = _sample_distinct_users(round(rating_counts[movie]), activity, activity_cdf, rng)
                mean_rating = 3.6 + user_factors[user] @ movie_factors[movie]
                rating = np.rint(mean_rating + rng.normal(0, 0.9, len(user))).clip(1, 5)
                day = (first_day[user] + 6 * rng.geometric(0.1, len(user))).astype(np.int32)
                rows = pa.BufferOutputStream()
                columns = [ids[user], rating.astype(np.int8), pa.array(day, pa.date32())]
                csv.write_csv(pa.table(columns, list("abc")), rows, HEADERLESS_CSV)
                text = f"{movie + 1}:\n".encode() + rows.getvalue().to_pybytes()
                file.write(text)
                (prize_directory / "training_set" / f"mv_{movie + 1:07}.txt").write_bytes(text)


def _sample_distinct_users(
    count: int, activity: np.ndarray, activity_cdf: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Draw `count` users without replacement, weighted by `activity`."""
    if count > len(activity) // 30:
        return np.argpartition(rng.standard_exponential(len(activity), np.float32) / activity, count)[:count]
    quantiles = np.sort(rng.random(count + count // 4 + 9))
    drawn = np.searchsorted(activity_cdf, quantiles).clip(max=len(activity_cdf) - 1)
    return rng.permutation(np.unique(drawn))[:count]
