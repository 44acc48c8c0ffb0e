"""Listing, counting and correcting visits over HTTP."""

import random
from pathlib import Path

import pytest

from dualview_testing.fake_backend import create_fake_classifier
from dualview_testing.service import start_service, store_visit

MIDNIGHT = 1_799_971_200  # 2027-01-15T00:00:00Z
FINCH = "035.Purple_Finch"


@pytest.fixture
def service():
    classifier = create_fake_classifier(labels=(FINCH, "Wren", "Jay"))
    with start_service(classifier, keep="kept") as started:
        yield started


def test_pages_counts_and_filters_agree_with_a_reference(service):
    rng = random.Random(0)
    rows = []
    for _ in range(60):
        label, source = rng.choice([FINCH, "Wren", None]), rng.choice(["door", "x' OR 1"])
        start, confidence = MIDNIGHT + 1800 * rng.randrange(-4, 8), rng.choice([1e-7, 0.1, 1.0])
        changes = {"source": source, "start": start, "confidence": confidence}
        rows.append(
            {"id": store_visit(service.history, label, **changes), "label": label} | changes
        )
    filters = [
        ({}, lambda row: True),
        ({"label": "purple finch"}, lambda row: row["label"] == FINCH),
        (
            {"unknown": True, "source": "door"},
            lambda r: (r["label"], r["source"]) == (None, "door"),
        ),
        ({"source": "x' OR 1"}, lambda row: row["source"] != "door"),
        (
            {"since": "2027-01-15T01:00:00+01:00", "until": MIDNIGHT + 7200},
            lambda row: 0 <= row["start"] - MIDNIGHT < 7200,
        ),
    ]
    sort_keys = {
        "time": lambda row: (-row["start"], -row["id"]),
        "confidence": lambda row: (row["confidence"], row["id"]),
    }
    for parameters, is_selected in filters:
        selected = list(filter(is_selected, rows))
        for order, sort_key in sort_keys.items():
            ids, cursor = [], ""
            while cursor is not None:
                query = parameters | {"order": order, "limit": 13, "cursor": cursor}
                page = service.client.get("/v1/visits", params=query).json()
                ids += [visit["id"] for visit in page["visits"]]
                cursor = page["next_cursor"]
            assert ids == [row["id"] for row in sorted(selected, key=sort_key)]
        counts = service.client.get("/v1/counts", params=parameters).json()
        assert counts["total"] == len(selected)
        assert {each["label"]: each["count"] for each in counts["labels"]} == {
            row["label"]: sum(other["label"] == row["label"] for other in selected)
            for row in selected
        }
    assert [each["count"] for each in counts["hours"]] == [
        sum((row["start"] - MIDNIGHT) // 3600 == hour for row in rows) for hour in (0, 1)
    ]


def test_corrections_and_their_undo(service):
    client = service.client
    path = f"/v1/visits/{store_visit(service.history, 'Wren')}"

    def correct_visit(**patch):
        visit = client.patch(path, json=patch).json()
        return (
            visit["label"],
            visit["reviewed"],
            [each.parent.name for each in Path("kept").glob("*/*")],
        )

    assert correct_visit(reviewed=True) == ("Wren", True, ["Wren"])
    assert correct_visit(label="purple finch") == (FINCH, True, [FINCH])
    assert correct_visit(label=" ../Fox ") == ("../Fox", True, ["%2E.%2FFox"])
    assert client.get("/v1/labels").json()["labels"][-1]["label"] == "../Fox"
    assert correct_visit(label=None) == (None, True, ["_unknown"])
    assert client.get(f"{path}/image").headers["Content-Type"] == "image/jpeg"
    assert client.delete(path).status_code == 204 and client.list_visits() == []
    assert {client.get(path).status_code, client.get(f"{path}/image").status_code} == {404}
    assert client.patch(path, json={"label": "Jay"}).status_code == 404
    assert correct_visit(deleted=False) == (None, True, ["_unknown"])
    assert correct_visit(reviewed=False) == ("Wren", False, ["Wren"])


@pytest.mark.parametrize(
    ("path", "patch", "expected_message"),
    [
        ("?camera=door", None, "camera"),
        ("?cursor=x", None, "cursor"),
        ("?since=yesterday", None, "since"),
        ("?since=0001-01-01", None, "out of range"),
        (f"/{2**63}", None, "visit_id"),
        ("/1", {}, "at least one"),
        ("/1", {"lable": "x"}, "lable"),
        ("/1", {"label": " "}, "blank"),
        ("/1", {"label": "é" * 128}, "255 bytes"),
    ],
)
def test_invalid_parameter_is_named(client, path, patch, expected_message):
    response = client.request("GET" if patch is None else "PATCH", f"/v1/visits{path}", json=patch)
    assert response.status_code == 422 and expected_message in response.json()["error"]
