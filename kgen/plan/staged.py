"""The variant of a reduction that takes many short rows through shared memory."""

from collections.abc import Iterator
from itertools import zip_longest

from kgen import manifest
from kgen.dtypes import size_of
from kgen.plan.layout import VECTOR_BYTES
from kgen.plan.teams import HELD_WORDS, Geometry, Teams
from kgen.spec.graph import Array

_THREADS = 256
_MOST_LANES = 16  # With more, a block would have fewer teams than a team has lanes.
_SHARED_BYTES = 32 * 1024
_WORTH_STAGING = 1 << 18  # Elements. With fewer, latency matters more.

_Buffer = tuple[str, Array | None, Array | None]  # Its type, what is read into it, and what is written from it.


def staged_variants(teams: Teams) -> Iterator[manifest.Variant]:
    """`teams` has scalars. There is none unless all that is stored for each column is dense, and is read only so."""
    layout, nest = teams.layout, teams.nest
    arrays = [element.array for element in layout.dense]
    others = {element.array for element in layout.elements if element not in layout.dense}
    stores_others = any(store.element.array in others for store in nest.per_column)
    if not (arrays and nest.kept and layout.folds_inner) or stores_others or others.intersection(arrays):
        return
    buffers = list(_buffers(teams))
    # Each thread copies whole vectors.
    widest = max(VECTOR_BYTES // array.itemsize for array in arrays)
    fitting = _SHARED_BYTES // _THREADS // sum(size_of(dtype) for dtype, *_ in buffers)
    if not (run := min(HELD_WORDS, fitting) // widest * widest):
        return
    define = {
        "_lanes": f"min({_MOST_LANES}, pow2(cdiv({teams.count}, {run})))",
        "_teams": f"{_THREADS} // _lanes",
        "_share": f"max(1, {run} * _lanes // max(1, {teams.count})) * _teams",
    }
    speller = teams.speller()
    name = speller.interface.array
    launch = teams.launch(
        "staged",
        "staged.j2",
        speller,
        Geometry(define, ["_lanes", "_teams"], _THREADS, team=""),
        [f"cdiv({teams.rows}, _share)"],
        room=run * _THREADS,
        share=speller.interface.number("_share"),
        prefetched=teams.prefetched(speller),
        buffers=[
            {"number": number, "dtype": dtype, "source": source and name(source), "to": to and name(to)}
            for number, (dtype, source, to) in enumerate(buffers)
        ],
        **teams.bodies(speller),
    )
    requires = layout.is_aligned(layout.dense, widest)
    requires.append(f"{teams.count} <= {run * _MOST_LANES}")
    prefers = [f"({teams.rows}) * ({teams.count}) >= {_WORTH_STAGING}"]
    yield manifest.Variant("staged", [launch], requires, prefers, define)


def _buffers(teams: Teams) -> Iterator[_Buffer]:
    """A column's results may take the place of its inputs."""
    read = [element.array for element in teams.layout.dense_reads]
    written = [store.element.array for store in teams.nest.per_column]
    yield from ((array.dtype, array, array) for array in read if array in written)
    for dtype in dict.fromkeys(array.dtype for array in read + written):
        sources = (array for array in read if array.dtype == dtype and array not in written)
        results = (array for array in written if array.dtype == dtype and array not in read)
        yield from ((dtype, source, to) for source, to in zip_longest(sources, results))
