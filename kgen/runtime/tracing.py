"""The part of working under `torch.compile` that must not import PyTorch. `torch_op.py` has the rest."""

import itertools
import sys
from typing import Any, Self
from weakref import WeakValueDictionary

_SERIALS = itertools.count()
BY_HANDLE: WeakValueDictionary[str, Any] = WeakValueDictionary()


class Traceable:
    """A function that a graph can name. While Dynamo is tracing, its `__call__` must hand over to `traced`."""

    def __init__(self, name: str) -> None:
        self.__name__ = name
        self.handle = f"{name}:{next(_SERIALS)}"
        BY_HANDLE[self.handle] = self
        torch = sys.modules.get("torch")
        self.dynamo_is_tracing = torch.compiler.is_dynamo_compiling if torch else _dynamo_is_tracing

    def __deepcopy__(self, memo: Any) -> Self:
        """Copies of a model share it, as they share any function."""
        return self

    def traced(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        from kgen.runtime.torch_op import call_by_handle

        return call_by_handle(self.handle, *arguments, **keywords)


def _dynamo_is_tracing() -> bool:
    """PyTorch may yet be imported."""
    torch = sys.modules.get("torch")
    return torch is not None and torch.compiler.is_dynamo_compiling()


def is_symbolic(number: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(number, (torch.SymInt, torch.SymFloat))
