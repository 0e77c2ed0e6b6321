"""Validation against a seeded sample of planted faults. `pytest -s` shows each survivor's explanation."""

import random

import pytest

from kgen.listing.model import Instruction
from tests.mutation.faults import FAULTS
from tests.mutation.mutants import SCHEDULES, SPECS, TARGET_NAMES, sample, subjects
from tests.mutation.survivors import Finding, examine, explanation
from tests.support import references


def some_subjects():
    """One kernel of each spec, schedule and target."""
    by_listing = {}
    for subject in subjects(references()):
        by_listing.setdefault(subject.name, []).append(subject)
    assert len(by_listing) == len(SPECS) * len(SCHEDULES) * len(TARGET_NAMES)
    return [random.Random(name).choice(kernels) for name, kernels in by_listing.items()]


def test_validation_catches_planted_faults():
    mutants = [mutant for subject in some_subjects() for mutant in sample(subject, 4, "test")]
    survivors = {mutant: examine(mutant) for mutant in mutants if not mutant.is_caught()}
    report = "\n".join(f"{mutant}\n    {explanation(mutant, finding)}" for mutant, finding in survivors.items())
    caught, harmless = len(mutants) - len(survivors), sum(finding.is_harmless for finding in survivors.values())
    print(f"{report}\n{caught} of {len(mutants)} caught, and {harmless} survivors look harmless")

    assert {mutant.fault for mutant in mutants} == FAULTS.keys()
    assert caught >= 0.95 * (len(mutants) - harmless), report
    # A checker that passed everything would make every survivor look harmless.
    assert caught >= 0.8 * len(mutants), report


def test_a_fault_that_validation_catches_is_never_explained_away():
    subject = next(each for each in subjects(references()) if each.name == "transformer/drop-in/sm_90a")
    mutant = next(each for each in subject.mutants("barrier") if each.is_caught())
    assert examine(mutant) is Finding.MISSED


@pytest.mark.parametrize(
    ("fault", "instruction", "expected"),
    [
        ("constant", "fma.rn.f32 a 0f3F800000 0f00000000", ["a 0f3FC00000 0f00000000", "a 0f3F800000 0f3F800000"]),
        ("constant", "ld.global.b32 a [b+-32]", ["a [b+-16]"]),
        ("constant", "s_mov_b32 s0 0x3fb8aa3b", ["s0 0x3ff8aa3b"]),
        ("constant", "v_lshl_add_u64 v[0:1] v[2:3] 2 s[0:1]", ["v[0:1] v[2:3] 3 s[0:1]"]),
        ("comparison", "setp.lt.s64 p a b", ["setp.ge.s64", "setp.le.s64"]),
        ("comparison", "v_cmp_lt_f32_e32 vcc v0 v1", ["v_cmp_ge_f32_e32"]),
        ("comparison", "s_cmp_eq_u32 s0 s1", ["s_cmp_lg_u32"]),
    ],
)
def test_faults(fault, instruction, expected):
    opcode, *operands = instruction.split()
    changed = FAULTS[fault](Instruction(opcode, tuple(operands), 0))
    assert [" ".join(each.operands) if fault == "constant" else each.opcode for each in changed] == expected
