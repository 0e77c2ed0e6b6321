"""Runs a kernel on arrays whose types have been checked. What depends only on their shapes is worked out once."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from operator import itemgetter
from typing import Any, TypeVar

from kgen.manifest import WORKSPACE_ALIGNMENT
from kgen.runtime import overlap
from kgen.runtime.binding import Binding, Shape
from kgen.runtime.launcher import Step
from kgen.runtime.libraries import Library
from kgen.runtime.runners import Runner
from kgen.spec.signature import Signature

MAX_LAYOUTS = 4096  # Shapes for which a call keeps its launches.
MAX_STEPS = 64  # Alignments and values of scalars, for each shape.
Remembered = TypeVar("Remembered")


@dataclass(slots=True)
class Layout:
    """What a call's shapes decide."""

    given: Shape  # The sizes that were passed by name.
    sizes: Shape
    nbytes: Shape
    allocators: list[Callable[[], Any]]  # For the results that the caller did not give.
    steps: dict[Any, Step] = field(default_factory=dict)  # By the addresses' skews and the steering scalars.
    recognises: Callable[..., bool] | None = None  # Arrays of just these shapes. It is made when they come again.


class Call:
    """Serves arrays of one library, device, and set of types and ranks. `names` has theirs, and then other results'."""

    def __init__(
        self,
        signature: Signature,
        names: Sequence[str],
        count: int,
        binding: Binding,
        library: Library,
        device: int,
        runner: Runner,
    ) -> None:
        self.signature, self.names, self.library, self.device = signature, names, library, device
        self.given, self.written = names[:count], [name for name in names[:count] if name in signature.outputs]
        self.chooser, self._runner, self._binding = runner.chooser, runner, binding
        self.stream = library.streams(device)
        self.layouts: dict[tuple[Any, ...], Layout] = {}
        self._allocators = {name: library.allocator(signature.arrays[name].dtype, device) for name in names}
        self._of_results = [self._allocators[name] for name in names[count:]]
        self._of_workspace = library.allocator("u8", device)
        self._steering = [place for place, name in enumerate(signature.scalars) if name in self.chooser.steering]

    def lay_out(self, shapes: tuple[Shape, ...], given: Shape) -> Layout:
        sizes, all_shapes, nbytes = self._binding(shapes, given)
        allocators = [of(shape) for of, shape in zip(self._of_results, all_shapes[len(shapes) :], strict=True)]
        return _remember(self.layouts, (shapes, given), Layout(given, sizes, nbytes, allocators), MAX_LAYOUTS)

    def prepare(self, layout: Layout, key: Any, values: Sequence[Any]) -> Step:
        """Choose the variants, compile any that are new, and lay out the workspaces."""
        steps, workspaces = self._runner.prepare((*layout.sizes, *values), layout.nbytes)
        step = steps[0] if len(steps) == 1 and not workspaces else self._together(steps, workspaces)
        return _remember(layout.steps, key, step, MAX_STEPS)

    def _together(self, steps: list[Step], workspaces: list[int]) -> Step:
        """One allocation holds all the workspaces."""
        offsets, total = [], 0
        for size in workspaces:
            offsets.append(total)
            total += size - size % WORKSPACE_ALIGNMENT + WORKSPACE_ALIGNMENT
        return partial(self._run_steps, steps, self._of_workspace((total,)) if total else None, offsets)

    def _run_steps(
        self,
        steps: list[Step],
        allocate: Callable[[], Any] | None,
        offsets: list[int],
        values: Sequence[Any],
        stream: int,
    ) -> None:
        if allocate:
            start = self.library.address(workspace := allocate())
            values = [*values, *[start + offset for offset in offsets]]
        for step in steps:
            step(values, stream)
        if allocate:
            self.library.release(workspace, self.device)

    def run(self, given: Sequence[Any], scalars: Sequence[Any], sizes: Shape) -> Any:
        """The way that serves any arrays: those that are strided, or overlap what is written, are copied."""
        library, shapes = self.library, tuple([array.shape for array in given])
        layout = self.layouts.get((shapes, sizes)) or self.lay_out(shapes, sizes)
        arrays = dict(zip(self.given, given, strict=True))
        copied = overlap.needing_copies(library, arrays, self.written)
        arrays.update(zip(self.names[len(given) :], [allocate() for allocate in layout.allocators], strict=True))
        copies = {name: self._allocators[name](tuple(arrays[name].shape))() for name in copied}
        for name in copied & self.signature.inputs.keys():
            library.assign(copies[name], arrays[name])
        self._launch(layout, arrays | copies, scalars)
        for name, copy in copies.items():
            if name in self.written:
                library.assign(arrays[name], copy)
            library.release(copy, self.device)
        if self.written:
            library.mark_written([arrays[name] for name in self.written])
        return itemgetter(*self.signature.outputs)(arrays)

    def _launch(self, layout: Layout, arrays: Mapping[str, Any], scalars: Sequence[Any]) -> None:
        addresses, mask = [*map(self.library.address, arrays.values())], self.chooser.address_mask
        key = (tuple([address & mask for address in addresses]), *[scalars[place] for place in self._steering])
        values = (*addresses, *scalars)
        if self.chooser.checks_each_call:
            self.chooser.check(*layout.sizes, *values)
        (layout.steps.get(key) or self.prepare(layout, key, values))(values, self.stream())


def _remember(memory: dict[Any, Remembered], key: Any, value: Remembered, limit: int) -> Remembered:
    if len(memory) >= limit:
        memory.clear()
    memory[key] = value
    return value
