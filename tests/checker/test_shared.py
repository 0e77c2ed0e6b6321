import itertools
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kgen.emulator.faults import Fault
from kgen.emulator.shared import Access, SharedMemory

SIZE = 32


@pytest.fixture(autouse=True, scope="module")
def two_pages():
    with mock.patch("kgen.emulator.history.PAGE", SIZE // 2):
        yield


def cleared(blocks=1, agents=4, **options):
    memory = SharedMemory(blocks, SIZE, agents, **options)
    every = np.arange(blocks)
    memory.store(Access(every, every * 0, every * 0, 0), np.zeros((blocks, SIZE), "u1"))
    memory.cluster_barrier(every // options.get("cluster", 1))
    return memory


def touch(memory, verb, agents, addresses, width=4, block=0, owner=None, line=1):
    blocks = np.full(len(agents), block)
    owners = None if owner is None else np.full(len(agents), owner)
    access = Access(blocks, np.array(agents), np.array(addresses), line, owners=owners)
    values = np.ones(len(agents), f"u{width}")
    if verb == "read":
        return memory.load(access, values.dtype)
    return memory.store(access, values) if verb == "write" else memory.atomic(access, np.add, values)


def conflict(first, second):
    return first != second or first == "write"


@pytest.mark.parametrize("first, second", list(itertools.product(["read", "write", "atomic"], repeat=2)))
def test_which_pairs_race(first, second):
    memory = cleared()
    touch(memory, first, [1], [4], line=10)
    if conflict(first, second):
        with pytest.raises(Fault, match=f"the {first} by thread 1 at line 10") as caught:
            touch(memory, second, [3, 2], [8, 4])
        assert (caught.value.kind, caught.value.index, caught.value.offset) == ("race", 1, 4)
    else:
        assert touch(memory, second, [2], [4]).tolist() == [first == "atomic"]


def test_bounds_and_unwritten_bytes():
    memory = SharedMemory(2, 10, 4)
    touch(memory, "write", [0], [0], width=2)
    assert touch(memory, "read", [0], [0], width=2) == 1
    for kind, access in (
        ("uninitialised", {"addresses": [0]}),
        ("uninitialised", {"addresses": [0], "width": 2, "block": 1}),
        ("out of bounds", {"addresses": [8]}),
        ("misaligned", {"addresses": [2]}),
    ):
        with pytest.raises(Fault, match=kind):
            touch(memory, "read", [0], **access)


def test_a_read_is_remembered_through_a_long_loop():
    memory = cleared()
    touch(memory, "read", [1], [0])
    for _ in range(600):
        touch(memory, "read", [0], [0])
    with pytest.raises(Fault, match="read by thread 1"):
        touch(memory, "write", [0], [0])


def test_a_split_barrier_orders_only_what_came_before_the_arrival():
    memory = cleared(agent="wave")
    touch(memory, "write", [0], [0])
    arrival = memory.release(0, [0])
    touch(memory, "write", [0], [4])
    memory.acquire(0, [1], arrival)
    assert touch(memory, "read", [1], [0]) == 1
    with pytest.raises(Fault, match="write by wave 0"):
        touch(memory, "read", [1], [4])


BIT = st.integers(0, 1)
ACCESSES = st.tuples(
    st.sampled_from(["read", "read", "write", "atomic"]),
    BIT,
    BIT,
    st.sampled_from([1, 4, 8]),
    st.dictionaries(st.integers(0, 3), st.integers(0, SIZE - 1), min_size=1, max_size=3),
)
BARRIERS = st.tuples(st.sampled_from(["warp", "block", "cluster"]), BIT, BIT)


@settings(max_examples=800, derandomize=True, deadline=None, database=None)
@given(st.lists(ACCESSES | BARRIERS, min_size=2, max_size=14), st.sampled_from([1, 2]))
def test_races_are_those_of_the_happens_before_relation(program, cluster):
    """Two blocks, each of two warps of two threads, against a model that keeps every access."""
    memory = cleared(blocks=2, warp=2, cluster=cluster)
    threads = list(itertools.product(range(2), range(4)))
    history, known = [], {thread: set() for thread in threads}
    for verb, block, other, *rest in program:
        if not rest:
            met = [(block, thread) for thread in range(4) if verb == "block" or thread // 2 == other]
            if verb == "warp":
                memory.warp_barrier(np.array([block]), np.array([other]))
            elif verb == "block":
                memory.barrier(np.array([block]))
            else:
                memory.cluster_barrier(np.array([block // cluster]))
                met = [thread for thread in threads if thread[0] // cluster == block // cluster]
            everything = set().union(*(known[thread] for thread in met))
            known.update({thread: set(everything) for thread in met})
            continue
        width, lanes = rest
        owner, addresses = other if cluster == 2 else block, [at // width * width for at in lanes.values()]
        races = False
        for thread, address in zip(lanes, addresses, strict=True):
            touched = {(owner, address + byte) for byte in range(width)}
            races |= any(
                conflict(earlier, verb) and touched & place and index not in known[block, thread]
                for index, (earlier, place) in enumerate(history)
            )
            known[block, thread].add(len(history))
            history.append((verb, touched))
        if races:
            with pytest.raises(Fault, match="race"):
                touch(memory, verb, list(lanes), addresses, width, block, owner)
            return
        touch(memory, verb, list(lanes), addresses, width, block, owner)
