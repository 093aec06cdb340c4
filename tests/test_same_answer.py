"""Python, the command and the server give one answer to one question."""

import json

import pytest

import neuralcf as ncf
from tests.helpers import planted
from tests.server.test_server import hosting

HISTORY = ["club2-1", "club2-4", "club3-0"]
ALLOWED = [f"club{club}-{number}" for club in (0, 2) for number in range(10)]
QUESTIONS = {
    "user": (
        lambda model: model.recommend("user-2", k=4),
        "recommend m.ncf --user user-2 -k 4",
        ["/recommend?user=user-2&k=4", "/recommend?k=4&user=user-2"],
    ),
    "filters": (
        lambda model: model.recommend("user-2", allow=ALLOWED, deny="club2-3", exclude_seen=False),
        f"recommend m.ncf --user user-2 --allow {','.join(ALLOWED)} --deny club2-3 --include-seen",
        [f"/recommend?user=user-2&allow={','.join(ALLOWED)}&deny=club2-3&exclude_seen=false"],
    ),
    "unknown user": (
        lambda model: model.recommend("nobody", on_unknown="popular"),
        "recommend m.ncf --user nobody --on-unknown popular",
        ["/recommend?user=nobody"],
    ),
    "history with reasons": (
        lambda model: model.recommend_for(HISTORY, k=5, explain=3),
        f"recommend m.ncf --history {','.join(HISTORY)} -k 5 --explain",
        [f"/recommend?history={','.join(HISTORY)}&k=5&explain=3"],
    ),
    "similar": (
        lambda model: model.similar_items("club1-1", k=6, deny="club1-2"),
        "similar m.ncf --item club1-1 -k 6 --deny club1-2",
        ["/similar?item=club1-1&k=6&deny=club1-2"],
    ),
}


@pytest.fixture(scope="module", params=[ncf.Fusion, ncf.NeuMF, ncf.EASE])
def model(request):
    return request.param().fit(planted())


def assert_same(rows, expected):
    assert [row["item_id"] for row in rows] == [row["item_id"] for row in expected]
    scores = [row["score"] for row in expected]
    assert [row["score"] for row in rows] == pytest.approx(scores, abs=2e-6, rel=1e-5)
    assert [row.get("because") for row in rows] == [row.get("because") for row in expected]


@pytest.mark.parametrize("question", QUESTIONS)
def test_the_three_interfaces_agree(model, question, command):
    in_python, line, addresses = QUESTIONS[question]
    expected = in_python(model).to_dict("records")
    assert expected
    model.save("m.ncf")
    assert_same(json.loads(command(f"{line} --json").out), expected)
    with hosting(ncf.create_app("m.ncf")) as client:
        for address in addresses:
            rows = client.get(address).json()["items"]
            for row in filter(lambda row: "because" in row, rows):
                row["because"] = [item["item_id"] for item in row["because"]]
            assert_same(rows, expected)
