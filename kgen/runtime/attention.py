"""The Python call of an attention: the usual one, with a plan that calls may share, and descales that may be arrays."""

from collections.abc import Callable
from functools import partial
from typing import Any

from kgen.runtime import operations
from kgen.runtime.libraries import library_of
from kgen.runtime.runners import Runner
from kgen.runtime.tracing import Traceable, dynamo_is_tracing
from kgen.spec.attention import AttentionKernel


class Operation(Traceable):
    def __init__(self, name: str, kernels: list[AttentionKernel], runner: Callable[[int], Runner], emulates: bool):
        super().__init__(name)
        (self._kernel,) = kernels
        self._operation = partial(operations.Operation, runner=runner, emulates=emulates)
        self._forms = {
            frozenset[str](): self._operation(name, [self._kernel])
        }  # By the optional arrays that they take.
        self._positions = {name: position for position, name in enumerate(self._kernel.signature.inputs)}
        self._scheduler = self._operation(f"{name}.plan", [self._kernel.planning_only()])

    def __repr__(self) -> str:
        return repr(self._forms[frozenset()])

    def plan(self, lengths: Any, out: Any = None) -> Any:
        """Deal out a batch's keys, on the device. Any call with this batch size can take the result as `plan=`."""
        return self._scheduler(lengths, out=out)

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        """Returns `(out, lse)`. An option that is `None` takes its default."""
        if dynamo_is_tracing():
            return self.traced(arguments, keywords)
        keywords = {name: value for name, value in keywords.items() if value is not None}
        given, arrays = list(arguments), {"plan"} & keywords.keys()
        for name in self._kernel.attention.descales:
            holder: Any
            holder, key = (given, self._positions[name]) if self._positions[name] < len(given) else (keywords, name)
            if (holder is given or name in keywords) and library_of(type(holder[key])):
                arrays.add(name)
                if not holder[key].shape:
                    holder[key] = holder[key].reshape(1)
        if (form := frozenset(arrays)) not in self._forms:
            self._forms[form] = self._operation(self.__name__, [self._kernel.taking(form)])
        return self._forms[form](*given, **keywords)
