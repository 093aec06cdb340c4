"""A planted log, in which users belong to clubs and take only their club's items."""

from collections.abc import Iterable

import numpy as np
import pandas as pd


def planted(
    users: int = 240, clubs: int = 6, size: int = 10, each: int = 7, seed: int = 0
) -> pd.DataFrame:
    """Return a log in which each user has `each` of a club's `size` items.

    The right recommendations are the rest of them.
    """
    random = np.random.default_rng(seed)
    rows = [
        (f"user-{user}", f"club{user % clubs}-{item}", time)
        for user in range(users)
        for time, item in enumerate(random.permutation(size)[:each])
    ]
    return pd.DataFrame(rows, columns=["user_id", "item_id", "timestamp"])


def club_items(club: int, numbers: Iterable[int] = range(10)) -> list[str]:
    """Return the ids of some of a club's items."""
    return [f"club{club}-{number}" for number in numbers]


def share_in_own_club(recommendations: pd.DataFrame, clubs: int = 6) -> float:
    """Return the share of recommended items that belong to their user's club."""
    club = recommendations["user_id"].str.split("-").str[1].astype(int) % clubs
    item_club = recommendations["item_id"].str.split("-").str[0]
    return float((item_club == "club" + club.astype(str)).mean())
