"""Which column is the user, the item, the time and so on."""

import re

from neuralcf.data.reading.options import COLUMN_OPTIONS, ROW_ORDER, ColumnName, Options, option
from neuralcf.data.reading.table import Table
from neuralcf.data.reading.values import holds_dates, holds_numbers
from neuralcf.data.reading.vocabulary import candidates, may_be_event_time, plain
from neuralcf.data.times import EARLIEST_EPOCH
from neuralcf.errors import DataError, MissingColumnError, SettingError

_OWN_COLUMNS = {"user_id", "item_id", "timestamp", "weight", "item_name"}
_TIME_OF_DAY = re.compile(r"\d\d?:\d\d(:\d\d(\.\d+)?)?( ?[AaPp][Mm])?")


def assign_roles(table: Table, options: Options) -> dict[str, int]:
    """The position of the column for each role that the table fills and the options need."""
    given = {role: getattr(options, role) for role in COLUMN_OPTIONS}
    given["name"] = options.name if options.names is None else None
    roles = {
        role: locate(table, name, role)
        for role, name in given.items()
        if name is not None and name is not False and name is not ROW_ORDER
    }
    wanted = ["user", "item"]
    wanted += ["time"] * (options.time is None) + ["rating"] * (options.min_rating is not None)
    find = _by_name if table.has_header else _by_position
    for role in wanted:
        if role not in roles:
            found = find(table, role, roles)
            if found or role != "time":
                roles[role] = only(table, role, found)
    for role in ("user", "item"):
        if _holds_lists(table.sample[roles[role]]):
            raise DataError(
                f"the {role}s of {table.label} are in lists: give each a row of its own"
            )
    if roles["user"] == roles["item"]:
        raise SettingError(f"{option('user')} and {option('item')} name the same column")
    roles = _implied(table, options, roles) | roles
    return {role: roles[role] for role in (*COLUMN_OPTIONS, "time of day") if role in roles}


def locate(table: Table, name: ColumnName, setting: str) -> int:
    """The column with this name, in any case if need be, or with this number counting from 1."""
    text = str(name).strip()
    for same in (text.__eq__, lambda other: plain(other) == plain(text) != ""):
        found = [n for n, other in enumerate(table.names) if same(other)]
        if len(found) > 1:
            raise DataError(
                f"{table.label} has {len(found)} columns called {text!r}: give a number"
            )
        if found:
            return found[0]
    if text.isdecimal() and 1 <= int(text) <= len(table.names):
        return int(text) - 1
    raise MissingColumnError(
        f"{table.label} has no column {text!r} for {option(setting)}: it has {_listed(table)}",
        setting,
        name,
    )


def only(table: Table, role: str, found: list[int]) -> int:
    if len(found) == 1:
        return found[0]
    if found:
        rivals = " or ".join(repr(table.names[n]) for n in found)
        raise DataError(f"the {role} in {table.label} could be {rivals}: set {option(role)}")
    raise MissingColumnError(
        f"cannot tell which column of {table.label} is the {role}: "
        f"set {option(role)} to one of {_listed(table)}",
        role,
    )


def _by_name(table: Table, role: str, roles: dict[str, int]) -> list[int]:
    taken = [n for other, n in roles.items() if other not in ("weight", "name")]
    names = ["" if n in taken else name for n, name in enumerate(table.names)]
    found = candidates(role, names)
    if role == "time":
        found = [n for n in found if not _holds_time_of_day(table.sample[n])]
        return found or [
            n
            for n, name in enumerate(names)
            if name and may_be_event_time(name) and holds_dates(table.sample[n])
        ]
    if not found and len(names) == 2 and role in ("user", "item"):
        other = "item" if role == "user" else "user"
        known = [roles[other]] if other in roles else candidates(other, names)
        return [1 - known[0]] if len(known) == 1 else []
    return found


def _by_position(table: Table, role: str, roles: dict[str, int]) -> list[int]:
    """Without a header: the user, the item, and then at most a rating and a time."""
    free = [n for n, cells in enumerate(table.sample) if n not in roles.values() and any(cells)]
    dates = [n for n in free if holds_dates(table.sample[n])]
    numbers = [n for n in free if holds_numbers(table.sample[n])]
    epochs = [n for n in numbers if _holds_epochs(table.sample[n])]
    if table.format == "ratings":
        return [n for n in free if n == ("user", "item", "rating", "time").index(role)]
    if role == "time":
        return dates or epochs
    if role == "rating":
        return [n for n in numbers if n not in epochs]
    undated = [n for n in free if n not in dates]
    extras = undated[2 - len({"user", "item"} & roles.keys()) :]
    usual = len(extras) <= 2 and all(n in numbers for n in extras)
    # If only a would-be id looks like a time, the columns may be in another order.
    shuffled = not roles and extras and not dates and epochs and epochs[-1] not in extras
    return undated[:1] if usual and not shuffled else []


def _implied(table: Table, options: Options, roles: dict[str, int]) -> dict[str, int]:
    """Roles that nobody asked for, but that the table plainly fills."""
    names, implied = table.names, {}
    if table.format == "ratings" and len(names) > 2:
        implied["rating"] = 2
    # Other people's "weight" may be in kilograms, so only that of `to_pandas` is taken unasked.
    if options.weight is None and "weight" in names and set(names) <= _OWN_COLUMNS:
        implied["weight"] = names.index("weight")
    if options.names is None and len(found := candidates("name", names, surest=True)) == 1:
        implied["name"] = found[0]
    if "time" in roles and ":" not in "".join(table.sample[roles["time"]]):
        clocks = [n for n in candidates("time", names) if _holds_time_of_day(table.sample[n])]
        if len(clocks) == 1 and holds_dates(table.sample[roles["time"]]):
            implied["time of day"] = clocks[0]
    return implied


def _holds_epochs(cells: list[str]) -> bool:
    """Whether the numbers, in some unit from seconds to nanoseconds, fall in 1973 to 2039."""
    numbers = [float(cell.replace(",", ".")) for cell in cells if cell]
    return any(
        EARLIEST_EPOCH * ticks <= min(numbers) and max(numbers) < 2.2e9 * ticks
        for ticks in (1, 10**3, 10**6, 10**9)
    )


def _holds_lists(cells: list[str]) -> bool:
    return any(cells) and all(cell[0] + cell[-1] == "[]" for cell in cells if cell)


def _holds_time_of_day(cells: list[str]) -> bool:
    return any(cells) and all(_TIME_OF_DAY.fullmatch(cell) for cell in cells if cell)


def _listed(table: Table) -> str:
    shown = [
        repr(name[:40]) if table.has_header else f"{name} ({''.join(cells[:1])[:20]!r})"
        for name, cells in zip(table.names[:20], table.sample, strict=False)
    ]
    return ", ".join(shown + ["..."] * (len(table.names) > len(shown)))
