"""Decides what `manifest.schedule` does, fast enough for a call's sizes to be new every time."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import starmap
from typing import Any

from kgen import manifest
from kgen.errors import ArgumentError, KgenError
from kgen.formula import Formulas, function_of, names_in, period_of
from kgen.runtime import COMPILING


def formulas_of(launch: manifest.Launch, passed: Collection[str]) -> Formulas:
    """Its grid, block and shared bytes; its parameters that are not `passed` by name; and each map's dimensions."""
    geometry = (*[*launch.grid, "1", "1"][:3], *[*launch.block, "1", "1"][:3], launch.shared_bytes)
    computed = tuple(each.value for each in launch.parameters if each.value not in passed)
    maps = [(tuple(each.map.sizes), tuple(each.map.strides)) for each in launch.parameters if each.map]
    return geometry, computed, *maps


@dataclass(eq=False)
class Choice:
    """A launch that may be chosen."""

    launch: manifest.Launch
    numbers: Callable[..., Any]  # The values of `formulas_of`, or something false if it has no threads.


class _Variant:
    """Its formulas are compiled when a call first gets as far as it."""

    def __init__(self, variant: manifest.Variant, known: tuple[str, ...], passed: Collection[str]) -> None:
        self._variant, self._known, self._passed = variant, known, {*passed, *variant.workspace}
        self.workspace = tuple(variant.workspace)

    @cached_property
    def fits(self) -> Callable[..., Any]:
        """If it is the one, this returns what it defines, and its workspaces' bytes."""
        variant = self._variant
        results = tuple(variant.define), tuple(variant.workspace.values())
        with COMPILING:
            return function_of(self._known, (*variant.define.items(),), (*variant.requires, *variant.prefers), results)

    @cached_property
    def choices(self) -> list[Choice]:
        known = (*self._known, *self._variant.define)
        with COMPILING:
            return [
                Choice(launch, function_of(known, (), (*launch.grid, *launch.block), formulas_of(launch, self._passed)))
                for launch in self._variant.launches
            ]


class Chooser:
    """A call gives it the values of `known`: its sizes, then its arrays' addresses, then its scalars."""

    def __init__(self, kernel: manifest.Kernel, sizes: Sequence[str], arrays: Sequence[str], scalars: Sequence[str]):
        self._kernel, self._known = kernel, (*sizes, *arrays, *scalars)
        passed = {*arrays, *scalars, *kernel.workspace}
        self._stages = [[_Variant(each, self._known, passed) for each in stage.variants] for stage in kernel.stages]
        tests = tuple(requirement.test for requirement in kernel.requires)
        self._allows = function_of(self._known, (), tests, (tuple(kernel.workspace.values()),))

        deciding = set(_deciding(kernel, passed))
        uses = [(formula, name) for formula in (*deciding, *tests) for name in names_in(formula) if name in arrays]
        period = math.lcm(*starmap(period_of, uses))
        # Calls of the same sizes are launched alike if they agree in these bits of each address, and in these scalars.
        self.address_mask = period - 1 if period.bit_count() == 1 else -1
        self.steering = _named_in(deciding, scalars)
        self._free = set(scalars) - set(self.steering)
        self.checks_each_call = bool(_named_in(tests, self._free))

    def check(self, *known: Any) -> None:
        """Only the kernel's requirements."""
        with suppress(ZeroDivisionError):
            if self._allows(*known):
                return
        self.schedule(known)  # It says what is wrong.

    def choose(self, known: Sequence[Any]) -> tuple[dict[str, int], list[Choice], list[Any]]:
        """Each workspace's bytes, the launches, and the numbers of each."""
        with suppress(ZeroDivisionError):
            if chosen := self._choose(known):
                return chosen
        self.schedule(known)  # It says what is wrong.
        raise AssertionError("the manifest has a schedule that was not found")

    def schedule(self, known: Sequence[Any]) -> manifest.Schedule:
        """The same, the slow way."""
        values = dict(zip(self._known, known, strict=True))
        try:
            with COMPILING:
                manifest.check_requirements(self._kernel, values)
                # Scalars that steer nothing stay names, so that the schedule serves any of their values.
                return manifest.schedule(self._kernel, {name: values[name] for name in values.keys() - self._free})
        except KgenError as error:
            raise ArgumentError(error.problem) from None

    def _choose(self, known: Sequence[Any]) -> tuple[dict[str, int], list[Choice], list[Any]] | None:
        if not (allowed := self._allows(*known)):
            return None
        workspace, choices, numbers = dict(zip(self._kernel.workspace, allowed[0], strict=True)), [], []
        for stage in self._stages:
            for variant in stage:
                if fitting := variant.fits(*known):
                    break
            else:
                return None
            defined, sizes = fitting
            workspace.update(zip(variant.workspace, sizes, strict=True))
            for choice in variant.choices:
                if found := choice.numbers(*known, *defined):
                    choices.append(choice)
                    numbers.append(found)
        return workspace, choices, numbers


def _named_in(formulas: Iterable[str], names: Iterable[str]) -> list[str]:
    found = {name for formula in formulas for name in names_in(formula)}
    return [name for name in names if name in found]


def _deciding(kernel: manifest.Kernel, passed: Collection[str]) -> Iterator[str]:
    """The formulas that decide how a call is launched."""
    yield from kernel.workspace.values()
    for variant in (variant for stage in kernel.stages for variant in stage.variants):
        yield from (*variant.requires, *variant.prefers, *variant.define.values(), *variant.workspace.values())
        for launch in variant.launches:
            yield from _flattened(formulas_of(launch, passed))


def _flattened(formulas: Formulas) -> Iterator[str]:
    for member in formulas:
        yield from (member,) if isinstance(member, str) else _flattened(member)
