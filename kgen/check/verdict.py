"""What a check found, and the comparisons that all checks share."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from kgen.case import Case
from kgen.check.bounds import Bounded
from kgen.check.trials import Trial
from kgen.device import Device
from kgen.errors import Finding
from kgen.listing.model import Listing

Results = Mapping[str, NDArray[Any]]


@dataclass(frozen=True)
class Verdict:
    status: Literal["passed", "failed", "not run"]
    detail: str = ""
    case: Case | None = None  # What failed.
    trials: int = 0
    same_interface: bool = True


class Failure(Exception):
    def __init__(self, detail: str, trial: Trial | None = None) -> None:
        super().__init__(detail)
        self.verdict = Verdict("failed", f"{trial}: {detail}" if trial else detail, trial.case if trial else None)


class NotRun(Failure):
    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.verdict = Verdict("not run", reason)


class OtherInterface(Failure):
    def __init__(self, detail: str) -> None:
        super().__init__(detail)
        self.verdict = Verdict("failed", detail, same_interface=False)


def judged(check: Callable[[], Verdict]) -> Verdict:
    try:
        return check()
    except Failure as failure:
        return failure.verdict


def run(trial: Trial, listing: Listing, device: Device) -> Results:
    try:
        return trial.case.run(listing, device)
    except Finding as finding:
        raise Failure(str(finding), trial) from None


def same_bits(a: NDArray[Any], b: NDArray[Any]) -> NDArray[np.bool_]:
    """Any NaN equals any NaN."""
    bits = f"u{a.itemsize}"
    with np.errstate(invalid="ignore"):
        return np.asarray((a.view(bits) == b.view(bits)) | ((a != a) & (b != b)))


def require(
    trial: Trial, name: str, agrees: NDArray[np.bool_], found: NDArray[Any], wanted: NDArray[Any], whose: str
) -> None:
    if not agrees.all():
        index = tuple(map(int, np.argwhere(~agrees)[0])) if agrees.ndim else ()
        where = f"{name}{list(index) if index else ''}"
        count = f"{(~agrees).sum()} of {agrees.size} differ"
        raise Failure(f"{where} is {found[index].item()!r}, where {whose} {wanted[index].item()!r} ({count})", trial)


def hold_to_answer(trial: Trial, results: Results, answer: Mapping[str, Bounded]) -> bool:
    """Outputs must be within their bounds, and inputs unchanged. Returns whether any bound said anything."""
    meaningful = False
    with np.errstate(all="ignore"):
        for name, expected in answer.items():
            require(trial, name, expected.admits(results[name]), results[name], expected.value, "the answer is")
            meaningful |= bool((np.isfinite(expected.value) & np.isfinite(expected.error)).any())
    for name, value in trial.inputs.items():
        if name in results and name not in answer:
            require(trial, name, same_bits(results[name], value), results[name], value, "the input was")
    return meaningful
