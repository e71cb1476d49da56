"""Setting one batch's impressions and feedback against each other and against the index."""

from collections import Counter
from collections.abc import Mapping

from adbandit.learning.join.changes import Change, Impression
from adbandit.learning.join.index import FeedbackRow, ImpressionRow
from adbandit.learning.join.parsing import Parsed, read_payload
from adbandit.learning.join.rules import ByKind, Rules


class Match:
    """`stored` and `earlier` are what the index held for the batch's keys, before the batch."""

    def __init__(
        self,
        rules: Rules,
        parsed: Parsed,
        stored: Mapping[int, ImpressionRow],
        earlier: Mapping[int, ByKind],
    ) -> None:
        self._rules, self._stored, self._earlier = rules, stored, earlier
        self._rows: dict[int, ImpressionRow] = {}
        self._impressions: dict[int, Impression] = {}
        """With `_rows`, those that are new, or stored with a payload and given feedback."""
        self._later: dict[int, dict[str, FeedbackRow]] = {}
        self.outcomes: Counter[str] = Counter()
        self.click_times: list[float] = []
        self._add_impressions(parsed)
        self.ranked = list(self._impressions.values())
        for feedback in parsed.feedback:
            self._add_feedback(feedback)

    def changes(self) -> list[Change]:
        changes, nothing = [], dict[str, FeedbackRow]()
        for row, impression in zip(self._rows.values(), self._impressions.values(), strict=True):
            if row.payload:
                before = self._earlier.get(key := row.key, nothing)
                was, now = before if key in self._stored else None, self._later.get(key, before)
                if change := self._rules.change(row.slot, impression, was, now):
                    changes.append(change)
        return changes

    def _add_impressions(self, parsed: Parsed) -> None:
        for row, impression in zip(parsed.rows, parsed.impressions, strict=True):
            if (key := row.key) not in self._stored and key not in self._rows:
                self._rows[key], self._impressions[key] = row, impression
                if key in self._earlier:
                    self._note_early(row, impression, self._earlier[key])
            elif row.payload:
                self.outcomes["repeated_decision"] += 1

    def _note_early(self, row: ImpressionRow, impression: Impression, feedback: ByKind) -> None:
        if row.payload:
            self.outcomes["early"] += len(feedback)
        if "click" in feedback:
            self.click_times.append(impression.time)

    def _add_feedback(self, feedback: FeedbackRow) -> None:
        key = feedback.key
        kinds = self._later.setdefault(key, dict(self._earlier.get(key, {})))
        first = kinds.setdefault(feedback.kind, feedback) is feedback
        if (row := self._rows.get(key) or self._stored.get(key)) is None:
            self.outcomes["unknown" if first else "duplicate"] += 1
            return
        if row.payload:
            if key not in self._rows:
                self._rows[key], self._impressions[key] = row, read_payload(row.payload)
            on_time = self._rules.on_time(self._impressions[key], feedback)
            self.outcomes["duplicate" if not first else "joined" if on_time else "late"] += 1
        if first and feedback.kind == "click":
            self.click_times.append(feedback.time)
