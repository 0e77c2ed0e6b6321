"""An instruction diff that looks through renumbering.

Lines are paired by shape. The pairs then vote on what each name became, and a pair whose names go against
the vote is a changed line. This decides what is shown; the verdict comes from `only_renamed`.
"""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from itertools import pairwise, zip_longest
from typing import NamedTuple

from kgen.diff.code import Code, Line, Name, may_become
from kgen.diff.subsequence import Pair, common_subsequence

CONTEXT = 3
_SHORTEST_FIRM_RUN = 4
_PLAIN_TEXT_ALLOWANCE = 4

# A name, and which line last assigned it, if that is being told apart.
Value = tuple[Name, int]
_AT_ENTRY = -1


class Row(NamedTuple):
    old: Line | None
    new: Line | None
    same: bool


def hunks(a: Code, b: Code) -> list[list[Row]]:
    """The rows that differ, with a few that do not around them."""
    rows = list(_rows(a.lines, b.lines, _unchanged(a, b)))
    spans: list[list[int]] = []
    for index in (index for index, row in enumerate(rows) if not row.same):
        if not spans or index - CONTEXT > spans[-1][1]:
            spans.append([max(index - CONTEXT, 0), 0])
        spans[-1][1] = index + CONTEXT + 1
    return [rows[start:end] for start, end in spans]


def _unchanged(a: Code, b: Code) -> list[Pair]:
    shapes_a, shapes_b = ([line.shape for line in code.lines] for code in (a, b))
    firm = _firm(common_subsequence(shapes_a, shapes_b), shapes_a, shapes_b)

    def edits(pairs: list[Pair]) -> int:
        return len(a.lines) + len(b.lines) - 2 * len(pairs)

    best = _Vote(a, b, by_assignment=False).unchanged(firm)
    if edits(best) <= 2:
        return best
    # Where little was renumbered, the text itself is clearest: no line is then shown against its twin.
    by_text = common_subsequence(*([line.text for line in code.lines] for code in (a, b)))
    if 0 < edits(by_text) <= _PLAIN_TEXT_ALLOWANCE * edits(best) and _shows_twins(a, b, best):
        return by_text
    # An allocator moves a register's values one at a time, so that no one renaming fits. Following each
    # assignment copes with that, but is blind to loops: it has to explain much more to be preferred.
    by_assignment = _Vote(a, b, by_assignment=True).unchanged(firm)
    return by_assignment if 0 < edits(by_assignment) < edits(best) / 2 else best


def _shows_twins(a: Code, b: Code, unchanged: list[Pair]) -> bool:
    rows = _rows(a.lines, b.lines, unchanged)
    return any(old and new and old.text == new.text for old, new, same in rows if not same)


def _firm(pairs: list[Pair], a: list[str], b: list[str]) -> list[Pair]:
    """The pairs that shapes alone settle. Beside a gap, repeated shapes could be paired in other ways."""
    runs: list[list[Pair]] = [[(-1, -1)]]
    for i, j in (*pairs, (len(a), len(b))):
        if runs[-1][-1] != (i - 1, j - 1):
            runs.append([])
        runs[-1].append((i, j))
    loose = {pair for run in runs[1:-1] if len(run) < _SHORTEST_FIRM_RUN for pair in run}
    for before, after in pairwise(runs):
        gap_a, gap_b = (start - end - 1 for end, start in zip(before[-1], after[0], strict=True))
        for run, direction in ((before[::-1], 1), (after, -1)):
            for i, j in run:
                if not (_repeats(a, i, direction * gap_a) or _repeats(b, j, direction * gap_b)):
                    break
                loose.add((i, j))
    return [pair for pair in pairs if pair not in loose]


def _repeats(shapes: list[str], index: int, distance: int) -> bool:
    inside = 0 <= index < len(shapes) and 0 <= index + distance < len(shapes)
    return inside and distance != 0 and shapes[index] == shapes[index + distance]


class _Vote:
    def __init__(self, a: Code, b: Code, *, by_assignment: bool) -> None:
        self._a, self._b = a, b
        self._values_a, self._values_b = (list(_values(code.lines, by_assignment)) for code in (a, b))

    def unchanged(self, firm: list[Pair]) -> list[Pair]:
        pairs = list(self._fill_gaps(firm))
        became = self._count(pairs)
        return [(i, j) for i, j in pairs if [*map(became.get, self._values_a[i])] == self._values_b[j]]

    def _fill_gaps(self, firm: list[Pair]) -> Iterator[Pair]:
        """Pair the other lines by their shapes and by those of their names that the firm pairs settle."""
        became = self._count(firm)
        settled = {value: value for value in became.values()}
        end = len(self._a.lines), len(self._b.lines)
        for (i, j), (next_i, next_j) in pairwise([(-1, -1), *firm, end]):
            if next_i > i + 1 and next_j > j + 1:
                keys_a = _keys(self._a, self._values_a, range(i + 1, next_i), became)
                keys_b = _keys(self._b, self._values_b, range(j + 1, next_j), settled)
                yield from ((i + 1 + x, j + 1 + y) for x, y in common_subsequence(keys_a, keys_b))
            if (next_i, next_j) != end:
                yield next_i, next_j

    def _count(self, pairs: list[Pair]) -> dict[Value, Value]:
        """What each value became: the commonest pairing wins, and of equals, one that keeps the name."""
        votes = Counter(vote for i, j in pairs for vote in zip(self._values_a[i], self._values_b[j], strict=False))
        became: dict[Value, Value] = {}
        taken = set()
        for old, new in sorted(votes, key=lambda vote: (-votes[vote], vote[0][0] != vote[1][0])):
            if old in became or new in taken:
                continue
            fixed = _AT_ENTRY in (old[1], new[1]) and (old[0] in self._a.fixed or new[0] in self._b.fixed)
            if may_become(old[0], new[0], fixed):
                became[old] = new
                taken.add(new)
        return became


def _values(lines: list[Line], by_assignment: bool) -> Iterator[list[Value]]:
    assigned: dict[Name, int] = {}
    for index, line in enumerate(lines):
        written = line.names[: line.written] if by_assignment else ()
        read = [(name, assigned.get(name, _AT_ENTRY)) for name in line.names[len(written) :]]
        assigned.update(dict.fromkeys(written, index))
        yield [(name, index) for name in written] + read


def _keys(code: Code, values: list[list[Value]], span: range, known: dict[Value, Value]) -> list[Hashable]:
    return [(code.lines[index].shape, *map(known.get, values[index])) for index in span]


def _rows(a: Sequence[Line], b: Sequence[Line], unchanged: list[Pair]) -> Iterator[Row]:
    for (i, j), (next_i, next_j) in pairwise([(-1, -1), *unchanged, (len(a), len(b))]):
        for old, new in zip_longest(a[i + 1 : next_i], b[j + 1 : next_j]):
            yield Row(old, new, same=False)
        if next_i < len(a):
            yield Row(a[next_i], b[next_j], same=True)
