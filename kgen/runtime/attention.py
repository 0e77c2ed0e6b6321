"""The Python call of an attention: the usual one, with a plan that calls may share, and descales that may be arrays."""

from functools import partial
from typing import Any

from kgen.runtime import operations
from kgen.runtime.libraries import library_of
from kgen.runtime.tracing import Traceable
from kgen.spec.attention import AttentionKernel
from kgen.targets import Target


class Operation(Traceable):
    def __init__(self, name: str, kernels: list[AttentionKernel], emulated: Target | None) -> None:
        super().__init__(name)
        (self._kernel,) = kernels
        self._operation = partial(operations.Operation, emulated=emulated)
        # By the optional arrays that they take.
        self._forms: dict[tuple[str, ...], operations.Operation] = {(): self._operation(name, [self._kernel])}
        inputs = [*self._kernel.signature.inputs]
        self._descales = {name: inputs.index(name) for name in self._kernel.attention.descales}
        self._scheduler = self._operation(f"{name}.plan", [self._kernel.planning_only()])

    def __repr__(self) -> str:
        return repr(self._forms[()])

    def plan(self, lengths: Any, out: Any = None) -> Any:
        """Deal out a batch's keys, on the device. Any call with this batch size can take the result as `plan=`."""
        return self._scheduler(lengths, out=out)

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        """Returns `(out, lse)`. An option that is `None` takes its default."""
        if self.dynamo_is_tracing():
            return self.traced(arguments, keywords)
        keywords = {name: value for name, value in keywords.items() if value is not None}
        form: tuple[str, ...] = ("plan",) if "plan" in keywords else ()
        for name, position in self._descales.items():
            descale = arguments[position] if position < len(arguments) else keywords.get(name)
            if descale is None or not library_of(type(descale)):
                continue
            form += (name,)
            if not descale.shape and position < len(arguments):
                arguments = (*arguments[:position], descale.reshape(1), *arguments[position + 1 :])
            elif not descale.shape:
                keywords[name] = descale.reshape(1)
        if form not in self._forms:
            self._forms[form] = self._operation(self.__name__, [self._kernel.taking(form)])
        return self._forms[form](*arguments, **keywords)
