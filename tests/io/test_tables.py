import subprocess
import sys
import zipfile
from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy import sparse

from neuralcf.errors import DataError, NeuralCFWarning, SettingError
from neuralcf.io import read
from neuralcf.io.feature_tables import read_feature_table
from neuralcf.io.id_lists import read_item_ids

NOON = datetime(2024, 1, 3, 12, tzinfo=timezone(timedelta(hours=2)))


@pytest.fixture(params=["pandas", "polars", "arrow", "parquet"])
def table(request, tmp_path):
    def as_parquet(columns):
        pq.write_table(pa.table(columns), tmp_path / "events")
        return tmp_path / "events"

    makers = {"pandas": pd.DataFrame, "polars": pl.DataFrame, "arrow": pa.table}
    return makers.get(request.param, as_parquet)


def test_types_are_kept_and_times_become_utc(table, rows):
    events = read(table({"user": [2, None, 1], "item": [" 10", "8", "9"], "ts": [NOON] * 3}))
    assert events.user_ids.values.dtype == np.int64
    assert events.times.dtype == "datetime64[ns]"
    assert rows(events) == [(1, "9", datetime(2024, 1, 3, 10)), (2, "10", datetime(2024, 1, 3, 10))]
    assert events.reading["left_out"] == {"with a blank user": 1}


def test_whole_floats_are_integers_unless_they_have_lost_digits(table, rows):
    assert rows(read(table({"user": [17850.0, np.nan], "item": [1, 2]}))) == [(17850, 1)]
    with pytest.raises(DataError, match="too large to be exact"):
        read(table({"user": [1e18], "item": [1]}))


def test_a_column_name_is_never_sql(table, rows):
    name = 'x"; DROP TABLE staged; --'
    assert rows(read(table({name: [1], "item": [2], "b": [[3]]}), user=name)) == [(1, 2)]


def test_dates_without_a_time_of_day(table, rows):
    events = read(table({"user": [1], "item": [2], "day": [NOON.date()]}))
    assert rows(events) == [(1, 2, datetime(2024, 1, 3))]


def test_a_date_that_nanoseconds_cannot_hold(table):
    with pytest.raises(DataError, match="9999"):
        read(table({"user": [1], "item": [2], "ts": [datetime(9999, 1, 1, tzinfo=UTC)]}))


@pytest.mark.parametrize(
    ("ids", "expected"),
    [
        (pd.array([2**63 - 1, None, 5], "Int64"), [5, 2**63 - 1]),
        (np.array([2**64 - 1, 5, 5], np.uint64), ["18446744073709551615", "5"]),
        (np.array([127, 1, 0], np.int8), [0, 1, 127]),
        (pd.Categorical(["b", "a", "b"], ["unused", "b", "a"]), ["a", "b"]),
        (np.array([7, "7", "007"], object), ["007", "7"]),
    ],
)
def test_pandas_types_of_id(ids, expected):
    assert read(pd.DataFrame({"user": ids, "item": 1})).user_ids.values.tolist() == expected


def test_a_named_index_and_unnamed_columns(rows):
    assert rows(read(pd.DataFrame({"user": [1], "item": [2]}).set_index("user"))) == [(1, 2)]
    assert rows(read(pd.DataFrame([[1, 2, 5]]))) == [(1, 2)]
    assert rows(read(pd.DataFrame([[1, 2]]), user=1, item=0)) == [(2, 1)]


def test_a_sparse_matrix_without_its_stored_zeros(rows):
    matrix = sparse.csr_array(([2.0, 0.0, 3.0], ([0, 1, 4], [1, 1, 0])))
    assert rows(read(matrix)) == [(0, 1), (4, 0)]
    assert rows(read(matrix, weight="value")) == [(0, 1, 2), (4, 0, 3)]
    assert matrix.nnz == 3


def test_rows_that_are_already_read():
    events = read(pd.DataFrame({"user": [1], "item": [2]}))
    assert read(events) is events
    with pytest.raises(SettingError, match="min_rating"):
        read(events, min_rating=3)
    with pytest.raises(DataError, match="cannot read a dict"):
        read({})


def save_workbook(path, **sheets):
    def cell(value):
        if isinstance(value, str):
            return f'<c t="inlineStr"><is><t>{value}</t></is></c>'
        return f"<c><v>{value}</v></c>"

    def relationships(*entries):
        kind = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
        listed = (f'<Relationship Id="{n}" Type="{kind}/{a}" Target="{b}"/>' for n, a, b in entries)
        return f"<Relationships>{''.join(listed)}</Relationships>"

    with zipfile.ZipFile(path, "w") as book:
        listed = "".join(f'<sheet name="{name}" r:id="{name}"/>' for name in sheets)
        book.writestr("_rels/.rels", relationships(("a", "officeDocument", "xl/workbook.xml")))
        book.writestr("xl/workbook.xml", f"<workbook><sheets>{listed}</sheets></workbook>")
        parts = [(name, "worksheet", f"worksheets/{name}.xml") for name in sheets]
        book.writestr("xl/_rels/workbook.xml.rels", relationships(*parts))
        for name, table in sheets.items():
            body = "".join(f"<row>{''.join(map(cell, row))}</row>" for row in table)
            sheet = f"<worksheet><sheetData>{body}</sheetData></worksheet>"
            book.writestr(f"xl/worksheets/{name}.xml", sheet)
    return path


def test_a_workbook(tmp_path, rows):
    sales = [["Sales, 2024"], ["Customer ID", "SKU"], [17850, "007"]]
    path = save_workbook(tmp_path / "a.xlsx", notes=[["Read me"]], sales=sales)
    assert rows(read(path)) == [(17850, "007")]
    save_workbook(path, old=[["user", "item"], [1, 2]], sales=sales)
    with pytest.raises(DataError, match=r"--sheet.*'old', 'sales'"):
        read(path)
    assert rows(read(path, sheet="old")) == [(1, 2)]


def test_each_reader_takes_its_own_sheet_of_a_workbook(tmp_path, rows):
    sheets = {
        "orders": [["customer", "sku"], [1, "a"], [2, "b"]],
        "customers": [["customer", "town"], [1, "Ely"], [3, "Rye"]],
        "products": [["sku", "name"], ["a", "Axe"], ["c", "Cup"]],
    }
    path = save_workbook(tmp_path / "a.xlsx", **sheets)
    events = read(path, names=path)
    assert (rows(events), events.item_names.tolist()) == ([(1, "a"), (2, "b")], ["Axe", ""])
    assert read_feature_table(path, "user", "").ids.values.tolist() == [1, 3]
    assert read_feature_table(path, "item", "").ids.values.tolist() == ["a", "c"]
    assert read_item_ids(path) == ["a", "c"]
    save_workbook(path, orders=sheets["orders"], stock=[["a"], ["c"]])
    with pytest.raises(DataError, match="has the items: save by itself one of 'orders', 'stock'"):
        read_item_ids(path)


def test_a_total_under_a_table_of_features_is_no_item(write):
    table = "sku,brand,price\n1,a,2.5\n2,b,4\n"
    with pytest.warns(NeuralCFWarning, match="is a total"):
        found = read_feature_table(write(table + "Total,,6.5\n,,\n"), "item", "")
    assert (found.ids.values.tolist(), found.columns["price"].tolist()) == ([1, 2], [2.5, 4])
    assert "Total" in read_feature_table(write(table + "Total,c,3\n"), "item", "").ids.values


def test_importing_is_light_and_reading_needs_no_database_library(tmp_path, write):
    program = """
import sys
sys.modules["duckdb"] = sys.modules["adbc_driver_manager"] = None
import neuralcf.cli.inspect
from neuralcf.io import read
assert "pandas" not in sys.modules
import polars
frame = polars.DataFrame({"user": ["a", "b"], "item": [1, 2]})
frame.write_parquet(sys.argv[1])
for source in (frame, *sys.argv[1:]):
    assert read(source).user_ids.values.tolist() == ["a", "b"]
"""
    paths = [tmp_path / "a.parquet", write("user,item\na,1\nb,2\n")]
    subprocess.run([sys.executable, "-c", program, *paths], check=True)


def test_a_basket_in_a_cell_gives_a_row_for_each_item(table, rows):
    events = read(table({"user": [1, 2, 3], "item": [[2, 3], [], [4]], "ts": [[7, 8], [], [9]]}))
    assert rows(events) == [(1, 2, 7), (1, 3, 8), (3, 4, 9)]
    assert events.reading.left_out == {"with a blank item": 1}
    with pytest.raises(DataError, match="lists of different lengths"):
        read(table({"user": [1], "item": [[2, 3]], "ts": [[7]]}))


def test_a_basket_in_a_cell_of_text_is_not_an_id(write):
    with pytest.raises(DataError, match="in lists"):
        read(write('user,item\n1,"[2, 3]"\n'))


def test_nested_fields_have_dotted_names(table, rows):
    lines = [[{"sku": "a", "n": 1}, {"sku": "b", "n": 0}], [{"sku": "c", "n": 2}]]
    source = table({"user": [{"id": 1}, {"id": 2}], "order": [{"lines": one} for one in lines]})
    assert rows(read(source, where="order.lines.n>0")) == [(1, "a"), (2, "c")]


def test_an_unused_column_of_any_type_does_no_harm(tmp_path, rows):
    odd = {
        "half": pa.array(np.float16([1.5])),
        "bytes": [b"\xff"],
        "map": pa.array([[("a", 1)]], pa.map_(pa.string(), pa.int8())),
        "span": [timedelta(1)],
        "far": pa.array([2**62], pa.timestamp("ms")),
        "deep": [[[1], [2]]],
        "nothing": [None],
    }
    arrow = pa.table({"user": [1], "item": [2], **odd})
    pq.write_table(arrow, tmp_path / "a")
    frame = pd.DataFrame({"user": [1], "item": [2], "a": [{1}], "b": [1j], "c": [object()]})
    for source in arrow, tmp_path / "a", frame:
        assert rows(read(source)) == [(1, 2)]
