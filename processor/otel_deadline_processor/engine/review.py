"""One operation's turn in a sweep.

A judgement reads all of an operation's receipts, so `Review.put_off` first looks for a reason to skip it: no timer is
due, the new receipts are plain progress that cannot change a verdict, or the operation is large and was judged a moment
ago. Otherwise `Review.judge` judges it, drops duplicates and receipts past a limit, publishes each unit, and saves when
the operation is next due. Receipts are stored in *parts*, one row for each sweep, which are merged now and then.

Most plain progress never gets here: `journal` stores it, and hands it over with the operation's next new receipts.
"""

import logging
from operator import attrgetter

from otel_deadline.contract.receipt import Receipt
from otel_deadline.contract.vocabulary import RESOLVED, SECOND
from otel_deadline.judge import Judgement, Surroundings, judge, still_steady
from otel_deadline_processor import metrics
from otel_deadline_processor.engine.journal import Journal
from otel_deadline_processor.engine.policy.pinning import Policy
from otel_deadline_processor.engine.publish import Publisher
from otel_deadline_processor.engine.quota import Quota, may_exceed, thin_progress
from otel_deadline_processor.engine.surroundings import Recording
from otel_deadline_processor.engine.watermark import Backlog
from otel_deadline_processor.store import search
from otel_deadline_processor.store.inbox import WAKE
from otel_deadline_processor.store.records import (
    AFTER_BACKLOG,
    NEVER,
    OperationRow,
    State,
    join_parts,
    pack,
    unpack_parts,
    unpack_state,
)

_log = logging.getLogger(__name__)

_MOST_PARTS = 32
_MOST_UNJUDGED_PARTS = 256
_LARGE = 1_000
_REST_A_RECEIPT = 50_000
"""After a large operation is judged, it is not judged again for this many nanoseconds for each of its receipts."""
_LONGEST_REST = 20 * SECOND
_SEQUENCE = attrgetter("sequence")


def judging_instant(state: State, receipts: list[Receipt], watermark: int, backlog: Backlog | None) -> int:
    """The watermark, or earlier if `backlog` holds these receipts' timers; but never earlier than last time."""
    held_at = backlog.holds_at(receipts) if backlog else None
    return max(watermark if held_at is None else min(held_at, watermark), state.judged_at)


def verdicts(state: State, receipts: list[Receipt], at: int, policy: Policy, surroundings: Surroundings) -> Judgement:
    """Judge `receipts` at the instant `at`, on the terms pinned in `state`. A new unit's terms come from `policy`."""
    return judge(receipts, at, policy.pinning(state.pinned, receipts), surroundings)


class Review:
    """Gathers in `publisher` the changes to the operation in `row`, given its `new` packed receipts."""

    __slots__ = ("_arrived", "_journal", "_publisher", "_settled", "_state", "new", "row")

    def __init__(
        self, publisher: Publisher, journal: Journal, row: OperationRow, new: list[bytes], expired_through: int
    ) -> None:
        self.row = row
        self.new = new
        self._arrived = unpack_parts(new)
        self._publisher = publisher
        self._journal = journal
        self._state = unpack_state(row.state) if row.state else State(floor=expired_through)
        self._settled = row.settled

    def put_off(self) -> bool:
        """If the judge can wait, store any new receipts for a later judgement and return True."""
        state, watermark = self._state, self._publisher.watermark
        unjudged = self.row.parts - state.judged_parts
        if not self.new:
            if watermark >= state.next_change or unjudged:
                return False
        elif (
            state.steady
            and WAKE not in self.new
            and watermark < state.next_change
            and unjudged < _MOST_UNJUDGED_PARTS
            and len(self._arrived) <= _LARGE
            and (steady := still_steady(state.steady, sorted(self._arrived, key=_SEQUENCE)))
        ):
            state.steady = steady
        elif 0 < (rest := state.rest_until - self._publisher.now) <= _LONGEST_REST and not self._has_resolution():
            state.next_change, state.steady, self._settled = min(state.next_change, watermark + rest), {}, None
            self._index()
        else:
            return False
        self._save(self.row, join_parts(self.new))
        return True

    def workers(self) -> list[str]:
        """The processes that ran the operation when it was last judged, and those that its new receipts name."""
        named = [each.facts["worker.id"] for each in self._arrived if "worker.id" in each.facts]
        return [*self._state.watching, *named]

    def judge(self, stored: list[bytes], policy: Policy) -> None:
        """Judge the `stored` receipts and the new ones, and publish the result."""
        publisher, state = self._publisher, self._state
        given = unpack_parts(stored) + self._arrived if stored else self._arrived
        receipts = [receipt for receipt in given if receipt.time > state.floor] if state.floor else given
        self._count("expired", len(given) - len(receipts))
        if not receipts:
            publisher.retract(self.row, state)  # A run that was read from spans may turn out to be none.
            publisher.writes.forgotten.append(self.row)
            return
        at = judging_instant(state, receipts, publisher.watermark, publisher.backlog)
        in_backlog = at < publisher.watermark
        surroundings = Recording(publisher.lookups, state.answers, in_backlog=in_backlog)
        judgement = verdicts(state, receipts, at, policy, surroundings)
        if judgement.duplicates or may_exceed(len(receipts)):
            self._count("duplicate", judgement.duplicates)
            distinct = [receipt for unit in judgement.units.values() for receipt in unit.receipts]
            distinct += [*judgement.others, *(receipt for receipt in receipts if not receipt.trusted)]
            receipts = self._within_limits(distinct)
            if len(receipts) < len(distinct):
                judgement = verdicts(state, receipts, at, policy, surroundings)

        for handoff in list(state.published_units):
            if (handoff or None) not in judgement.units:
                publisher.withdraw(state.published_units.pop(handoff))
        workers: list[str] = []
        for unit in judgement.units.values():
            publisher.publish(self.row, state, unit)
            if unit.stopped_at is None:
                workers += unit.workers
        publisher.report(state, judgement, at)
        publisher.watch(self.row.operation, state, frozenset(workers))
        if run := judgement.units.get(None):
            state.caller = run.caller

        if not in_backlog:
            state.judged_at = at
        state.next_change = NEVER if judgement.next_change is None else min(judgement.next_change, NEVER)
        state.steady = judgement.steady
        if len(receipts) > _LARGE:
            rest = min(len(receipts) * _REST_A_RECEIPT, _LONGEST_REST)
            state.rest_until = publisher.now + rest
            state.next_change = max(state.next_change, publisher.watermark + rest)
        self._settled = self._retention_start(judgement, receipts)
        if in_backlog:  # Whatever comes next, it must be judged in full, and it must not expire before then.
            state.next_change, self._settled = 0, None

        if self._arrived:
            self._index()
        row = self.row
        if len(receipts) < len(given) or row.parts >= _MOST_PARTS:
            publisher.writes.rewritten.append((row.born, row.operation))
            row, parts = row._replace(parts=0), [pack(receipts)]
        else:
            parts = join_parts(self.new) if self._arrived else []
        state.judged_parts = row.parts + len(parts)
        self._save(row, parts, in_backlog=in_backlog)

    def _has_resolution(self) -> bool:
        """The person who resolved an operation is waiting to see it leave the list."""
        return any(receipt.event == RESOLVED for receipt in self._arrived)

    def _index(self) -> None:
        publisher, operation = self._publisher, self.row.operation
        publisher.writes.search_keys += search.new_rows(operation, publisher.search_period, self._state, self._arrived)

    def _within_limits(self, receipts: list[Receipt]) -> list[Receipt]:
        quota = Quota()
        admitted = quota.admit(receipts)
        kept = thin_progress(admitted)
        if dropped := len(receipts) - len(kept):
            if not self._state.dropped:
                _log.warning(
                    "operation %s has reached a limit, and some of its receipts are dropped", self.row.operation
                )
            self._state.dropped += dropped
            self._count("dropped", dropped)
        if len(admitted) < len(receipts):
            self._publisher.full[self.row.operation] = quota
        return kept

    def _count(self, result: str, receipts: int) -> None:
        if receipts:
            self._publisher.measured.counts[metrics.RECEIPTS, (result,)] += receipts

    def _retention_start(self, judgement: Judgement, receipts: list[Receipt]) -> int | None:
        """The latest of its settling, deadline and last arrival; None while a unit is unsettled or waiting."""
        latest = judgement.live_until or 0
        for unit in judgement.units.values():
            if unit.settled_at is None or judgement.waiting:
                return None
            latest = max(latest, unit.settled_at)
        newest = last_arrival = 0
        for receipt in receipts:
            if receipt.time > newest:
                newest = receipt.time
            if receipt.arrived and receipt.arrived > last_arrival:
                last_arrival = receipt.arrived
        self._state.newest = min(newest, last_arrival)
        return max(latest, last_arrival)

    def _save(self, row: OperationRow, parts: list[bytes], *, in_backlog: bool = False) -> None:
        publisher, due = self._publisher, self._state.next_change
        for published in self._state.published_units.values():
            if published.row.current_until <= publisher.watermark:
                publisher.uncount(published)
            elif published.labels:
                due = min(due, published.row.current_until)
        if in_backlog:
            due = AFTER_BACKLOG
        elif steady := self._state.steady:
            # The execution that wrote last is the likeliest to write next.
            last = self._arrived[-1].execution if self._arrived else ""
            execution = last if last in steady else next(reversed(steady))
            self._journal.expect(row.operation, execution, steady[execution])
        publisher.writes.save(row, parts, None if due == NEVER else due, self._settled, pack(self._state))
