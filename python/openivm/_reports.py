"""What `refresh`, `status`, `explain`, `verify` and `changes` return."""

import json
from dataclasses import dataclass, field, fields
from datetime import UTC, datetime, timedelta
from html import escape
from typing import Any, Literal, Self

Json = dict[str, Any]


def records(lines: str) -> list[Json]:
    return [json.loads(line) for line in lines.split("\n") if line]


def _declared(report: type, record: Json) -> Json:
    """The values that a report has fields for. The commands' records gain keys that Python may have no use for."""
    return {own.name: record[own.name] for own in fields(report) if own.name in record}


@dataclass(frozen=True)
class DiffRow:
    """A row that came, went, or under one key did both. Each value is DuckDB's text for it."""

    before: dict[str, str | None] | None
    after: dict[str, str | None] | None

    @classmethod
    def _all_of(cls, record: Json) -> tuple[Self, ...]:
        return tuple(cls(**row) for row in record["diff"] or ())

    def _html(self) -> str:
        sign, colour = ("+", "#2a2") if self.before is None else ("-", "#d33") if self.after is None else ("~", "#c80")
        cells = [f'<td style="color:{colour}">{sign}</td>']
        for name in self.after or self.before or ():
            values = dict.fromkeys(row[name] for row in (self.before, self.after) if row is not None)
            text = " → ".join("NULL" if value is None else escape(value) for value in values)
            is_same = sign == "~" and len(values) == 1
            cells.append(f"<td>{text}</td>" if is_same else f'<td style="color:{colour}">{text}</td>')
        return f"<tr>{''.join(cells)}</tr>"


@dataclass(frozen=True)
class Refreshed:
    """One view's refresh."""

    view: str
    status: Literal["refreshed", "up to date", "stale", "paused"]
    method: Literal["incremental", "full", "hook", "none"]
    inserted: int
    updated: int
    deleted: int
    changes_read: int
    """How many changed rows of its sources it took in."""
    duration: timedelta
    reason: str | None
    """Why it was recomputed, or is still stale."""
    diff: tuple[DiffRow, ...] = field(repr=False)
    """The first 20 rows that changed, if they were asked for."""

    @classmethod
    def _of(cls, record: Json) -> Self:
        return cls(
            view=record["view"],
            status=record["status"],
            method=record["method"] or "none",
            inserted=record["added"] or 0,
            updated=record["changed"] or 0,
            deleted=record["removed"] or 0,
            changes_read=record["changes_read"] or 0,
            duration=timedelta(milliseconds=record["duration_ms"] or 0),
            reason=record["reason"],
            diff=DiffRow._all_of(record),
        )

    @property
    def summary(self) -> str:
        """Such as `incremental, +1 ~2 -0 rows`."""
        text = f"{self.method}, +{self.inserted} ~{self.updated} -{self.deleted} rows"
        if self.method in ("none", "hook"):
            text = self.status
        elif self.status == "stale":
            text += ", still stale"
        return f"{text}, because {self.reason}" if self.reason else text

    def __str__(self) -> str:
        return f"{self.view}: {self.summary}"

    def _repr_html_(self) -> str:
        heading = f"<p><b>{escape(self.view)}</b>: {escape(self.summary)}</p>"
        if not self.diff:
            return heading
        names = "".join(f"<th>{escape(name)}</th>" for name in self.diff[0].after or self.diff[0].before or ())
        rows = "".join(row._html() for row in self.diff)
        more = self.inserted + self.updated + self.deleted - len(self.diff)
        footer = f"<p>and {more} more</p>" if more > 0 else ""
        return f"{heading}<table><tr><th></th>{names}</tr>{rows}</table>{footer}"


class Refreshes(list[Refreshed]):
    """The views of one call of `refresh`, in the order in which they were refreshed."""

    def _repr_html_(self) -> str:
        return "".join(view._repr_html_() for view in self) or "<p>no materialized views</p>"


@dataclass(frozen=True)
class Source:
    """Something that a view reads."""

    name: str
    capture: str | None
    """How its changes are found."""
    scan_ms: float | None
    """How long its last scan for another client's changes took."""
    lag_seconds: float | None = None
    """For a table that follows PostgreSQL, the age of the oldest change that it lacks."""
    held_log_bytes: int | None = None
    """For the same, the log that PostgreSQL keeps for its slot."""


@dataclass(frozen=True)
class Status:
    """The state of one view."""

    view: str
    type: str
    state: str
    """`fresh`, `stale` and so on, as `openivm status` prints it."""
    pending: int
    last_refresh: datetime
    schedule: str | None
    rows: int | None
    state_rows: int | None
    sources: tuple[Source, ...]
    reason: str | None
    undelivered: str | None
    """The changes that are still waiting for a topic or a PostgreSQL table, and why."""
    without_state: str | None
    """Why it runs its whole query at each refresh, if it has given up its state."""

    @classmethod
    def _of(cls, record: Json) -> Self:
        typed = {
            "last_refresh": datetime.fromisoformat(record["last_refresh"]).replace(tzinfo=UTC),
            "sources": tuple(Source(**_declared(Source, source)) for source in record["sources"]),
        }
        return cls(**_declared(cls, record | typed))


@dataclass(frozen=True)
class Stage:
    """One operator of a view, and the rule that keeps it up to date."""

    operator: str
    key: tuple[str, ...]
    rule: str
    state: str | None
    inputs: tuple["Stage", ...]

    @classmethod
    def _of(cls, record: Json) -> Self:
        typed = {"key": tuple(record["key"]), "inputs": tuple(map(cls._of, record["inputs"]))}
        return cls(**_declared(cls, record | typed))


@dataclass(frozen=True)
class Explanation:
    """How a view is maintained. It prints as `openivm explain-view` does."""

    view: str
    type: str
    type_code: int
    state: str
    pending: int
    recomputes_because: str | None
    next_refresh: str | None
    stages: Stage
    sql: tuple[str, ...] = field(repr=False)
    text: str = field(repr=False)

    @classmethod
    def _of(cls, record: Json, text: str) -> Self:
        typed = {"stages": Stage._of(record["stages"]), "sql": tuple(record["sql"]), "text": text.rstrip()}
        return cls(**_declared(cls, record | typed))

    def __str__(self) -> str:
        return self.text

    def _repr_html_(self) -> str:
        return f"<pre>{escape(self.text)}</pre>"


@dataclass(frozen=True)
class Verified:
    """Whether one view equals its query."""

    view: str
    status: Literal["ok", "differs", "not checked", "failed"]
    missing: int | None
    changed: int | None
    extra: int | None
    repaired: bool
    reason: str | None
    diff: tuple[DiffRow, ...] = field(repr=False)

    @classmethod
    def _of(cls, record: Json) -> Self:
        return cls(**_declared(cls, record | {"diff": DiffRow._all_of(record)}))

    @property
    def ok(self) -> bool:
        return self.status == "ok"


@dataclass(frozen=True)
class Change:
    """One entry of a view's change feed. The rows hold JSON's values."""

    view: str
    position: int
    timestamp: datetime
    op: Literal["insert", "update", "delete"]
    before: Json | None
    after: Json | None

    @classmethod
    def _of(cls, record: Json) -> Self:
        return cls(**_declared(cls, record | {"timestamp": datetime.fromisoformat(record["timestamp"])}))
