"""Explains a mutant that validation passed, by experiment, so that no list of survivors has to be kept up."""

import re
from dataclasses import replace
from enum import Enum
from unittest import mock

from kgen.check import streaming
from kgen.check.verdict import same_bits
from kgen.emulator.device import Emulator
from tests.mutation.faults import trap

_SCOPE = "thorough"


class Finding(Enum):
    """What five times as many trials show. The first two are weaknesses of validation."""

    MISSED = "more trials catch it"
    UNREACHED = "no trial reaches it"
    WITHIN_TOLERANCE = "it changes results, but they stay within the tolerance"
    SAME_BITS = "it runs, and changes no bit of any result"

    @property
    def is_harmless(self):
        return self in (Finding.WITHIN_TOLERANCE, Finding.SAME_BITS)


# Why such a fault is harmless, as found by reading examples of it. Each pattern is for the fault and the instruction.
_CAUSES = {
    r"wait ": "an earlier wait covers it on every path that can be taken",
    r"barrier ": "another barrier orders the same accesses",
    r"constant (mov|v_mov)\S* \S+ (0|0f0+)$": "a lane that is masked off starts with it, and is never stored",
    r"constant (shfl|v_xor|v_mbcnt|ds_swizzle)": "the lanes meet in another order, or its low bits are ignored",
    r"constant v_div_(scale|fixup)": "it only guides the scaling of a division",
    r"constant .*(0f[0-9A-F]{8}|0x[0-9a-f]{8})": "it is a function's low-order term, threshold or range reduction",
    r"comparison \S*[._]f\d\d": "it chooses between two ways to the same value",
    r"comparison ": "its sides are never equal, or a later check makes the extra turn or lane do nothing",
}


def cause_of(mutant):
    text = f"{mutant.fault} {mutant.original.opcode} {' '.join(mutant.original.operands)}"
    usual = (cause for pattern, cause in _CAUSES.items() if re.match(pattern, text))
    return next(usual, "the values that reach it make no difference")


def examine(mutant):
    usual = streaming.EFFORTS["cpu"]
    with mock.patch.dict(streaming.EFFORTS, {_SCOPE: replace(usual, trials=3 * usual.trials, edges=6 * usual.edges)}):
        if mutant.is_caught(_SCOPE):
            return Finding.MISSED
        if not replace(mutant, changed=trap(mutant.original, mutant.subject.listing.vendor)).is_caught(_SCOPE):
            return Finding.UNREACHED
        listing = mutant.listing
        for trial in mutant.subject.trials(mutant.entry, _SCOPE):
            ours, theirs = (trial.case.run(each, Emulator()) for each in (listing, mutant.subject.listing))
            if not all(same_bits(ours[name], theirs[name]).all() for name in ours):
                return Finding.WITHIN_TOLERANCE
    return Finding.SAME_BITS


def explanation(mutant, finding):
    return finding.value + (f" (usually: {cause_of(mutant)})" if finding.is_harmless else "")
