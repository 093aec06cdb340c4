"""What people call their columns."""

import re
from collections.abc import Sequence

TOP_ROWS = 30
"""A header is looked for among so many rows, since titles may stand above it."""

_USER = "user|customer|cust|client|member|visitor|reviewer|buyer|shopper|person|player|listener"
_ITEM = "item|product|prod|movie|film|book|article|artist|track|song|game|video|anime|business"
_ID = "id|no|nr|num|number|key|idx|index|code|uuid"
_EVENT = "event|order|invoice|purchase|transaction|review|rating|click|visit|view|interaction"
_WHEN = "timestamp|datetime|date|time|ts"

# For each role, patterns from the surest to the weakest. The first that any column fits decides.
_PATTERNS = {
    "user": (
        f"({_USER})({_ID})?|uid",
        f"({_USER})(name|email)|email|account({_ID})?",
        f"session({_ID})?",
    ),
    "item": (
        f"({_ITEM})({_ID})?|(sku|asin|isbn)({_ID})?|stockcode|iid",
        f"({_ITEM})(name|title)|(content|news|recipe|course|venue|poi)({_ID})|ean|upc",
        "title",
    ),
    "time": (
        "timestamp(ms|utc)?|datetime|ts|unix(review)?time(stamp)?|epoch",
        f"({_EVENT})?({_WHEN})(utc)?|tdat",
        "(created|occurred|ordered|purchased|rated|viewed|clicked|played)(at|on)?|when",
    ),
    "rating": (f"({_ITEM}|user)?rating|stars|overall", "score|weight|(play)?count|plays|value"),
    "name": (f"({_ITEM})(name|title)", "title|name", "description|label"),
}
_NOT_AN_EVENT = re.compile("birth|dob|release|publi|signup|regist|join|expir")


def plain(name: str) -> str:
    """A column's name without case, punctuation or RecBole's `:token`."""
    return re.sub(r":(token|float)(_seq)?$|[\W_]", "", name.strip().casefold())


def candidates(role: str, names: Sequence[str], surest: bool = False) -> list[int]:
    """The positions of the columns whose names best fit a role."""
    keys = [plain(name) for name in names]
    for pattern in _PATTERNS[role][: 1 if surest else None]:
        if found := [n for n, key in enumerate(keys) if re.fullmatch(pattern, key)]:
            # Beside product_id, a column called product holds names.
            return [n for n in found if f"{keys[n]}id" not in keys]
    return []


def may_be_event_time(name: str) -> bool:
    return not _NOT_AN_EVENT.search(plain(name))
