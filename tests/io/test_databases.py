"""Reading from and writing to SQLite, DuckDB and PostgreSQL."""

import sqlite3
import threading
import traceback
from contextlib import closing
from pathlib import Path
from uuid import UUID

import numpy as np
import pandas as pd
import pytest
from adbc_driver_manager import NotSupportedError

import neuralcf as ncf
from neuralcf.access import PUBLIC
from neuralcf.io.database import Database, quoted
from neuralcf.io.writer import write_pieces

from ..helpers import planted
from ..services import PASSWORD

ODD_NAME = 'a"; DROP TABLE orders; -- 100% :x.y'


@pytest.fixture(params=["sqlite", "duckdb", pytest.param("postgres", marks=pytest.mark.services)])
def url(request, tmp_path):
    """A database with the table `orders`."""
    if request.param == "postgres":
        url = request.getfixturevalue("postgres")
        execute(url, "DROP SCHEMA public CASCADE", "CREATE SCHEMA public")
    else:
        url = f"{request.param}:///{tmp_path}/my shop.{request.param}"
    ncf.write(planted(), url, table="orders")
    return url


def execute(url, *statements):
    with Database.at(url).cursor(ncf.OutputError, to_write=True) as cursor:
        for statement in statements:
            cursor.execute(statement)


def fetch(url, query):
    with Database.at(url).cursor(ncf.DataError) as cursor:
        return cursor.execute(query).fetchall()


def test_a_table_and_a_query(url):
    assert ncf.read(url, table="orders").digest() == ncf.read(planted()).digest()
    query = "select user_id as u, item_id from orders where item_id like 'club1%' -- a note"
    assert len(ncf.read(url, query=query, user="u")) == 280
    assert len(ncf.read(url, query="select * from orders;", where="timestamp<2")) == 480


def test_a_missing_or_unnamed_table_is_one_clear_line(url):
    ncf.write(planted(), url, table="more")
    with pytest.raises(ncf.DataError, match=r"--table.*'more', 'orders'"):
        ncf.read(url)
    with pytest.raises(ncf.DataError, match=r"cannot read .*absent") as caught:
        ncf.read(url, table="absent")
    assert "\n" not in str(caught.value)
    with pytest.raises(ncf.SettingError, match="name the table"):
        ncf.write(planted(), url)


@pytest.mark.parametrize("query", ["delete from orders", "select 1) a; delete from orders; --"])
def test_a_query_changes_nothing(url, query):
    with pytest.raises(ncf.DataError):
        ncf.read(url, query=query)
    assert fetch(url, "select count(*) from orders") == [(1680,)]


def test_names_stay_names(url, rows):
    frame = pd.DataFrame({ODD_NAME: ["ann"], "Item": ["it's"]})
    assert ncf.write(frame, url, table=ODD_NAME) == 1
    assert rows(ncf.read(url, table=ODD_NAME, user=ODD_NAME)) == [("ann", "it's")]
    assert fetch(url, f"select count(*) from orders, {quoted(ODD_NAME)}") == [(1680,)]


def test_rows_are_replaced_and_the_table_stays(url):
    execute(
        url,
        "create table recs (user_id varchar(20), rank smallint, note text default 'kept')",
        "create view best as select * from recs where rank = 1",
    )
    for users in ["ann", "bob"], ["cat"], []:
        frame = pd.DataFrame({"rank": 1, "user_id": pd.Series(users, dtype=str)})
        ncf.write(frame, url, table="recs")
        assert fetch(url, "select * from best") == [(user, 1, "kept") for user in users]


def test_a_failed_write_keeps_the_old_rows(url):
    def pieces():
        yield planted().head(3)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_pieces(pieces(), url, "orders", PUBLIC)
    with pytest.raises(ncf.OutputError, match="score"):
        ncf.write(pd.DataFrame({"user_id": ["a"], "score": [1.0]}), url, table="orders")
    assert fetch(url, "select count(*) from orders") == [(1680,)]


def test_the_commands_read_and_write_tables(url, command):
    command(f"train '{url}' --table orders -o m.ncf --model ease")
    command(f"update m.ncf '{url}' --query 'select * from orders where false'")
    printed = command(f"recommend m.ncf --all -k 2 --explain -o '{url}' --table recs")
    assert "480 rows" in printed.err
    ((count, because),) = fetch(url, "select count(*), max(because) from recs")
    assert count == 480 and because.startswith('["club')
    assert PASSWORD not in printed.err and PASSWORD.encode() not in Path("m.ncf").read_bytes()


def test_sqlite_cells_of_any_type_in_one_column(tmp_path):
    with closing(sqlite3.connect(path := tmp_path / "a")) as connection, connection:
        connection.execute("create table t (user, item, ts)")
        cells = [(n, 1, 1731574867.1234567) for n in range(3000)] + [("x", 2.0, 5), (None, 1, 6)]
        connection.executemany("insert into t values (?, ?, ?)", cells)
    events = ncf.read(path)
    assert (len(events), events.item_ids.values.tolist()) == (3001, [1, 2])
    assert events.times.max() == 1731574867.1234567


def test_reading_makes_no_database_and_options_fit_their_source(tmp_path, write):
    with pytest.raises(ncf.DataError, match="No such file"):
        ncf.read(f"sqlite:///{tmp_path}/absent.db", table="a")
    assert not list(tmp_path.iterdir())
    with pytest.raises(ncf.SettingError, match="are for databases"):
        ncf.read(write("user,item\n1,2\n"), table="a")
    with pytest.raises(ncf.SettingError, match="postgresql, sqlite") as caught:
        ncf.read("mysql://ann:hunter2@db/shop", table="a")
    assert "hunter2" not in str(caught.value)


def test_readers_never_see_half_of_the_rows_while_two_writers_race(postgres):
    def write_often():
        for _ in range(5):
            ncf.write(pd.DataFrame({"n": range(20_000)}), postgres, table="race")

    write_often()
    writers, counts = [threading.Thread(target=write_often) for _ in range(2)], set()
    for writer in writers:
        writer.start()
    while any(writer.is_alive() for writer in writers):
        counts.update(fetch(postgres, "select count(*) from race"))
    assert counts | set(fetch(postgres, "select count(*) from race")) == {(20_000,)}


def test_a_table_in_a_schema(postgres):
    execute(postgres, 'create schema "Shop"')
    ncf.write(planted(), postgres, table="Shop.orders")
    assert fetch(postgres, 'select count(*) from "Shop".orders') == [(1680,)]
    assert len(ncf.read(postgres.replace("ql:", "ql+psycopg:"), table="Shop.orders")) == 1680


@pytest.mark.parametrize("password", ["hunter2", "hunter2%zz", "hunter2 two", "hunter2%40two"])
def test_a_wrong_password_reaches_no_message(postgres, command, password):
    in_query = postgres.replace(f":{PASSWORD}", "") + f"?password={password}"
    for url in postgres.replace(PASSWORD, password), in_query:
        with pytest.raises(ncf.DataError, match="cannot read") as caught:
            ncf.read(url, table="orders")
        assert "hunter2" not in "".join(traceback.format_exception(caught.value))
        assert "hunter2" not in command(f"inspect '{url}' --table orders", 2).err


def test_unsigned_ids_keep_their_values(url):
    frame = pd.DataFrame({"user": np.uint64([2**64 - 1]), "item": np.uint64([1])})
    ncf.write(frame.assign(score=np.float16(1.5)), url, table="recs")
    assert fetch(url, "select * from recs") == [(str(2**64 - 1), 1, 1.5)]


def test_a_failed_write_leaves_no_new_file(tmp_path):
    def pieces():
        yield planted()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_pieces(pieces(), tmp_path / "a.sqlite", "recs", PUBLIC)
    with pytest.raises(ncf.OutputError, match="No such file"):
        ncf.write(planted(), tmp_path / "absent/a.sqlite", table="recs")
    assert not list(tmp_path.iterdir())


@pytest.mark.services
def test_text_fills_columns_of_uuids_enums_and_json_and_is_never_cut(postgres):
    execute(
        postgres,
        "create type size as enum ('S', 'XL')",
        "create table typed (user_id uuid, item_id size, because jsonb, code varchar(2))",
    )
    user = str(UUID(int=1))
    frame = pd.DataFrame({"user_id": user, "item_id": "XL", "because": [["S"]], "code": "ab"})
    ncf.write(frame, postgres, table="typed")
    with pytest.raises(ncf.OutputError, match="too long"):
        ncf.write(frame.assign(code="abc"), postgres, table="typed")
    query = "select user_id::text, item_id::text, because ->> 0, code from typed"
    assert fetch(postgres, query) == [(user, "XL", "S", "ab")]


def test_ctrl_c_that_a_driver_reports_as_its_own_error_stays_ctrl_c(tmp_path):
    database = Database.at(tmp_path / "a.sqlite", to_write=True)
    with pytest.raises(KeyboardInterrupt), database.cursor(ncf.OutputError, to_write=True):
        # The driver manager does this when it cannot cancel a statement of SQLite.
        raise NotSupportedError("NOT_IMPLEMENTED") from KeyboardInterrupt
