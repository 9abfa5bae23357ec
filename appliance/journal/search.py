"""A search, and the index that answers it in order, so that no query sorts or reads more rows than it must."""

from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from appliance.journal.audit import storable
from appliance.journal.schema import to_ms
from appliance.records import OTHER, Verdict


@dataclass(frozen=True, slots=True)
class Search:
    """All of the given terms must hold. `since` is included and `until` is not.

    A search by verdict, class or lot is one of product, and leaves challenge samples out. `samples` gives only them.
    """

    since: datetime | None = None
    until: datetime | None = None
    epoch: int | None = None
    verdict: Verdict | None = None
    label: str | None = None
    lot: str | None = None
    tag: str | None = None
    samples: bool = False

    @property
    def of_product(self) -> bool:
        return not self.samples and (self.verdict, self.label, self.lot) != (None, None, None)


EVERYTHING = Search()
WITH_LABELS = "labels CROSS JOIN items ON items.id = labels.id"
WITH_SAMPLES = "samples AS wanted CROSS JOIN items ON items.id = wanted.id"
UNEXPLAINED = "unexplained(reason, findings)"
"""A function that the reader gives its connection."""
_ITS_LABELS = " CROSS JOIN labels ON labels.at = items.at AND labels.id = items.id"


@dataclass(frozen=True, slots=True)
class QueryPlan:
    """Rows come from `source` in order of `key`, and then of `id`."""

    source: str
    key: str
    id: str
    terms: dict[str, Any]


def plan(search: Search) -> QueryPlan:
    if search.label == OTHER:
        rejects = plan(replace(search, label=None, verdict=Verdict.REJECT))
        return replace(rejects, terms=rejects.terms | {"+verdict = ?": search.verdict, UNEXPLAINED: ()})
    table = "items" if search.label is None else "labels"
    terms = when(search, f"{table}.at")
    terms |= {"label = ?": search.label, "lot = ?": search.lot, "tag = ?": search.tag, "verdict = ?": search.verdict}
    key = f"{table}.at"
    if search.samples:
        source = WITH_SAMPLES + ("" if search.label is None else _ITS_LABELS)
    elif search.label is not None:
        source = WITH_LABELS
    elif search.tag is not None:
        source = "items INDEXED BY items_by_tag"
    elif search.verdict not in (None, Verdict.PASS):
        source = "items INDEXED BY items_by_verdict"
        terms["verdict != 'pass'"] = ()  # The partial index is used only if its condition is spelt out.
    elif search.lot is not None:
        source = "items INDEXED BY items_by_lot"
    else:
        source = "items"
        key = key if search.epoch is None else "item"
    return QueryPlan(source, key, f"{table}.id", terms)


def count_query(search: Search, boot: tuple[int, int] | None) -> tuple[str, list[Any]]:
    """Samples count too. `boot` is the range of ids in the search's epoch: indexes hold ids, and no epoch."""
    way = plan(search)
    if way.source == WITH_LABELS and (search.lot, search.tag, search.verdict) == (None, None, None):
        way = replace(way, source="labels")
    terms = way.terms
    if way.source != "items":
        terms = terms | {"epoch = ?": None, f"+{way.id} >= ? AND +{way.id} < ?": boot}
    clause, values = where(terms)
    return f"SELECT count(*) FROM {way.source}{clause}", values


def when(search: Search, column: str) -> dict[str, Any]:
    since, until = (date and to_ms(date) for date in (search.since, search.until))
    return {f"{column} >= ?": since, f"{column} < ?": until, "epoch = ?": search.epoch}


def where(terms: dict[str, Any]) -> tuple[str, list[Any]]:
    """A WHERE clause and its values. A term has a value, a tuple of them, or None if it was not asked for."""
    given = {
        term: value if isinstance(value, tuple) else (value,) for term, value in terms.items() if value is not None
    }
    values = [storable(value) if isinstance(value, str) else value for each in given.values() for value in each]
    return f" WHERE {' AND '.join(given)}" if given else "", values
