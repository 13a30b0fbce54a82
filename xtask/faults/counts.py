"""What a fault cost, and whether that is allowed."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import ClassVar


@dataclass
class Counts:
    """The results of one fault. It has passed if there are no `problems`."""

    COLUMNS: ClassVar = [
        *("Calls", "Failed", "Cut", "Not one end", "Runs marked", "Runs unmarked"),
        *("Reported events", "Durable events", "Lost", "Doubled", "Redelivered"),
    ]

    fault: str
    totals: Counter[str] = field(default_factory=Counter)
    figures: list[tuple[str, str, str]] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    def cells(self) -> list[str]:
        return [f"{self.totals[name]:,}" if name in self.totals else "" for name in self.COLUMNS]

    def add(self, column: str, count: int) -> None:
        self.totals[column] += count

    def forbid(self, column: str, cases: Collection[object]) -> None:
        """Counts cases of which there must be none."""
        self.add(column, len(cases))
        self.expect_none(column.lower(), cases)

    def expect_none(self, what: str, cases: Collection[object]) -> None:
        if cases:
            self.problems.append(f"{what}: {len(cases)}, such as {list(cases)[:3]}")

    def once_each(self, column: str, acknowledged: Collection[str], found: Iterable[str]) -> None:
        """Compares the ids of acknowledged events with those that were read back."""
        copies = Counter(found)
        self.add(column, len(acknowledged))
        self.forbid("Lost", [event for event in acknowledged if event not in copies])
        self.forbid("Doubled", [event for event, count in copies.items() if count > 1])

    def at_most(self, measure: str, figure: float, limit: float, unit: str = "") -> None:
        self._bound(measure, figure, "≤", limit, unit, figure <= limit)

    def at_least(self, measure: str, figure: float, limit: float, unit: str = "") -> None:
        self._bound(measure, figure, "≥", limit, unit, figure >= limit)

    def note(self, measure: str, figure: float) -> None:
        self.figures.append((measure, _show(figure, ""), ""))

    def _bound(
        self, measure: str, figure: float, sign: str, limit: float, unit: str, met: bool
    ) -> None:
        row = (measure, _show(figure, unit), f"{sign} {_show(limit, unit)}")
        self.figures.append(row)
        if not met:
            self.problems.append("{}: {}, and not {}".format(*row))


def _show(figure: float, unit: str) -> str:
    return f"{round(figure, 1):,} {unit}".strip()
