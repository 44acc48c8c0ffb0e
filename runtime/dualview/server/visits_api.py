"""The endpoints that list and correct the visits in the history."""

import json
import re
import sqlite3
import unicodedata
from datetime import datetime
from http import HTTPStatus
from typing import Annotated

from fastapi import APIRouter, HTTPException, Path, Query, Response
from pydantic import BaseModel, Field

from dualview.formats.labels import LabelIndex, format_label
from dualview.history import queries
from dualview.history.queries import Order, Position, VisitFilter
from dualview.history.store import Correction, History
from dualview.server import schemas
from dualview.server.model_manager import ModelManager
from dualview.system.timestamps import format_iso_time

MAX_PAGE_SIZE = 1000
CURSOR_PATTERN = re.compile(r"(-?\d+\.?\d*(?:e-\d+)?)_(\d{1,18})")
NOT_FOUND_ERRORS = schemas.describe_errors(status_404="There is no such visit.")
VisitId = Annotated[int, Path(ge=0, lt=2**63)]
TIME_HELP = "ISO 8601 or Unix time. Without a UTC offset, it is the server's local time."


class FilterParameters(BaseModel, extra="forbid"):
    since: datetime | None = Field(None, description=f"Inclusive. {TIME_HELP}")
    until: datetime | None = Field(None, description=f"Exclusive. {TIME_HELP}")
    source: str | None = None
    label: str | None = Field(None, description="A label, or its display name.")
    unknown: bool | None = Field(None, description="Whether the label is null.")
    reviewed: bool | None = None


class ListParameters(FilterParameters):
    order: Order = Field("time", description="Newest first, or least confident first.")
    limit: int = Field(100, ge=1, le=MAX_PAGE_SIZE)
    cursor: str | None = Field(None, description="The `next_cursor` of the previous page.")


def create_router(history: History, models: ModelManager) -> APIRouter:
    router = APIRouter(tags=["Visits"], responses=schemas.describe_errors())
    database = history.database

    def list_known_labels() -> list[str]:
        return list(
            dict.fromkeys([*models.classifier.labels, *queries.list_reviewed_labels(database)])
        )

    def resolve_label(name: str) -> str:
        """Return the known label that `name` spells, so that a variant creates no second class."""
        labels = list_known_labels()
        if name in labels:
            return name
        matches = {labels[index] for index in LabelIndex(labels).find_class_ids(name)}
        return matches.pop() if len(matches) == 1 else unicodedata.normalize("NFC", name.strip())

    def build_filter(parameters: FilterParameters) -> VisitFilter:
        label = parameters.label
        # An earlier model's label is not among the known ones, and must match as it is.
        if label and not queries.list_visits(database, VisitFilter(label=label), "time", None, 1):
            label = resolve_label(label)
        since, until = map(convert_to_unix_time, (parameters.since, parameters.until))
        return VisitFilter(
            since, until, parameters.source, label, parameters.unknown, parameters.reviewed
        )

    def require_visit(visit_id: int) -> sqlite3.Row:
        row = queries.find_visit(database, visit_id)
        if row is None or row["deleted_at"] is not None:
            raise build_not_found_error(visit_id)
        return row

    @router.get("/v1/visits")
    def list_visits(parameters: Annotated[ListParameters, Query()]) -> schemas.VisitListReply:
        order, limit = parameters.order, parameters.limit
        after = parse_cursor(parameters.cursor) if parameters.cursor else None
        rows = queries.list_visits(database, build_filter(parameters), order, after, limit + 1)
        last = rows[limit - 1] if len(rows) > limit else None
        return schemas.VisitListReply(
            visits=list(map(describe_visit, rows[:limit])),
            next_cursor=f"{last[order]!r}_{last['id']}" if last else None,
        )

    @router.get("/v1/counts")
    def count_visits(parameters: Annotated[FilterParameters, Query()]) -> schemas.CountsReply:
        """Count the visits by label, source and hour."""
        counts = queries.count_visits(database, build_filter(parameters))
        return schemas.CountsReply(
            total=counts.by_source.total(),
            labels=[
                schemas.LabelCount(label=label, display_label=get_display_label(label), count=count)
                for label, count in counts.by_label.most_common()
            ],
            sources=[
                schemas.SourceCount(source=source, count=count)
                for source, count in counts.by_source.most_common()
            ],
            hours=[
                schemas.HourCount(time=format_iso_time(start), count=count)
                for start, count in sorted(counts.by_hour.items())
            ],
        )

    @router.get("/v1/labels")
    def list_labels() -> schemas.LabelListReply:
        """List the model's classes, and the new classes that corrections have added."""
        return schemas.LabelListReply(
            labels=[
                schemas.LabelReply(label=label, display_label=format_label(label))
                for label in list_known_labels()
            ]
        )

    @router.get("/v1/visits/{visit_id}", responses=NOT_FOUND_ERRORS)
    def get_visit(visit_id: VisitId) -> schemas.VisitReply:
        return describe_visit(require_visit(visit_id))

    @router.get(
        "/v1/visits/{visit_id}/image",
        response_class=Response,
        responses={200: {"content": {"image/jpeg": {}}}, **NOT_FOUND_ERRORS},
    )
    def get_visit_image(visit_id: VisitId) -> Response:
        require_visit(visit_id)
        if (jpeg := queries.find_image(database, visit_id)) is None:
            raise build_not_found_error(visit_id)
        return Response(jpeg, media_type="image/jpeg")

    @router.patch("/v1/visits/{visit_id}", responses=NOT_FOUND_ERRORS)
    def correct_visit(visit_id: VisitId, request: schemas.CorrectionRequest) -> schemas.VisitReply:
        """Confirm, relabel or restore a visit. Its image in the `--keep` directory follows."""
        correction = Correction(
            "label" in request.model_fields_set,
            request.label and resolve_label(request.label),
            request.reviewed,
            request.deleted,
        )
        if history.correct_visit(visit_id, correction) and (
            row := queries.find_visit(database, visit_id)
        ):
            return describe_visit(row)
        raise build_not_found_error(visit_id)

    @router.delete(
        "/v1/visits/{visit_id}", status_code=HTTPStatus.NO_CONTENT, responses=NOT_FOUND_ERRORS
    )
    def delete_visit(visit_id: VisitId) -> None:
        """Delete a visit. For 24 hours, PATCH with `{"deleted": false}` restores it."""
        if not history.correct_visit(visit_id, Correction(deleted=True)):
            raise build_not_found_error(visit_id)

    return router


def build_not_found_error(visit_id: int) -> HTTPException:
    return HTTPException(HTTPStatus.NOT_FOUND, f"there is no visit {visit_id}")


def get_display_label(label: str | None) -> str:
    return "Unknown" if label is None else format_label(label)


def convert_to_unix_time(value: datetime | None) -> float | None:
    try:
        return value.timestamp() if value else None
    except (ValueError, OverflowError):
        raise HTTPException(422, f"the time {value} is out of range") from None


def parse_cursor(cursor: str) -> Position:
    if not (match := CURSOR_PATTERN.fullmatch(cursor)):
        raise HTTPException(422, f"cursor is {cursor!r}; it must be a page's next_cursor")
    return float(match[1]), int(match[2])


def describe_visit(row: sqlite3.Row) -> schemas.VisitReply:
    converted = {
        "time": format_iso_time(row["time"]),
        "display_label": get_display_label(row["label"]),
        "top": json.loads(row["top"]),
        "box": json.loads(row["box"]),
    }
    return schemas.VisitReply.model_validate(dict(row) | converted)
