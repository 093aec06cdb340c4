"""Files of items to allow or deny."""

import pytest

from neuralcf.io.id_lists import read_item_ids
from tests.io.test_tables import save_workbook


@pytest.mark.parametrize(
    ("text", "ids"),
    [
        ("Stock,,\n,,\nname,sku,left\nmug,11,3\npot,12,5\n", ["11", "12"]),
        ("# Exported: today, by Ann\nleft;sku\n3;11\n5;12\n", ["11", "12"]),
        ("sep=|\nleft|sku\n3|11\n5|12\n", ["11", "12"]),
        ("sku\tnote\n11\t\n12\t\n", ["11", "12"]),
        ("sku,\n11,\n12,\n", ["sku", "11", "12"]),
        ("Game, The\nHeat\nSong, A\nUp\n", ["Game, The", "Heat", "Song, A", "Up"]),
        ('"Game, The"\n"Net, The"\n', ["Game, The", "Net, The"]),
    ],
)
def test_lists_of_items_as_spreadsheets_save_them(text, ids, tmp_path):
    (path := tmp_path / "stock").write_text(text)
    assert read_item_ids(path) == ids


@pytest.mark.parametrize(
    "rows", [[["left", "sku"], [3, 11], [5, "Net, The"]], [[11], ["Net, The"]]]
)
def test_a_workbook_of_one_column_or_more(rows, tmp_path):
    path = save_workbook(tmp_path / "stock.xlsx", stock=rows)
    assert read_item_ids(path) == ["11", "Net, The"]
