"""A longest common subsequence, by Hyyro's bit-parallel method on Python's integers."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

# Longer sequences are matched a window at a time, which keeps time and memory linear.
WINDOW = 8192

Pair = tuple[int, int]


def common_subsequence(a: Sequence[Hashable], b: Sequence[Hashable]) -> list[Pair]:
    """The positions of matching items, in order."""
    tail = 0
    while tail < min(len(a), len(b)) and a[-1 - tail] == b[-1 - tail]:
        tail += 1
    end_a, end_b = len(a) - tail, len(b) - tail
    pairs: list[Pair] = []
    i = j = 0
    while i < end_a and j < end_b:
        if a[i] == b[j]:
            pairs.append((i, j))
            i, j = i + 1, j + 1
            continue
        found = _match(a[i : min(i + WINDOW, end_a)], b[j : min(j + WINDOW, end_b)])
        is_last = end_a - i <= WINDOW and end_b - j <= WINDOW
        # Matches near a window's far edge may have better partners beyond it.
        kept = found if is_last else [pair for pair in found if min(pair) < WINDOW // 2]
        pairs += [(i + x, j + y) for x, y in kept]
        if is_last:
            break
        x, y = (kept[-1][0] + 1, kept[-1][1] + 1) if kept else (0, 0)
        if max(x, y) < WINDOW // 4:  # Little in common here: move along the side with more left.
            x, y = (WINDOW // 4, y) if end_a - i > end_b - j else (x, WINDOW // 4)
        i, j = i + x, j + y
    return pairs + [(end_a + k, end_b + k) for k in range(tail)]


def _match(a: Sequence[Hashable], b: Sequence[Hashable]) -> list[Pair]:
    """The table is built from the ends, so that reading it from the starts prefers early matches."""
    places: defaultdict[Hashable, int] = defaultdict(int)
    for bit, item in enumerate(reversed(a)):
        places[item] |= 1 << bit
    # In row r, bit k is clear where the last k + 1 items of a match more of b's last r than the last k do.
    rows = [every := (1 << len(a)) - 1]
    for item in reversed(b):
        matched = rows[-1] & places.get(item, 0)
        rows.append(((rows[-1] + matched) | (rows[-1] - matched)) & every)
    pairs = []
    i = j = 0
    while i < len(a) and j < len(b):
        if a[i] == b[j]:
            pairs.append((i, j))
            i, j = i + 1, j + 1
        elif rows[len(b) - j] >> (len(a) - 1 - i) & 1:
            i += 1
        else:
            j += 1
    return pairs
