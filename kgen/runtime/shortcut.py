"""Writes a Python function for one form of call. General code takes twice as long to make the same checks."""

from collections.abc import Callable, Mapping
from functools import cache, lru_cache
from pathlib import Path
from types import CodeType
from typing import Any

import jinja2

from kgen.runtime.call import Call
from kgen.runtime.parameters import Form, Parameters

# Takes a call's arguments and keywords. Returns its results, or `None` if it is not of this form.
Shortcut = Callable[[tuple[Any, ...], dict[str, Any]], Any]


def shortcut_to(call: Call, parameters: Parameters, form: Form, arrays: Mapping[str, Any]) -> Shortcut | None:
    """For calls like this one, which has passed every check. `None` if those must be made every time."""
    library, signature = call.library, call.signature
    is_watched = library.watcher([*arrays.values()])
    if is_watched() or any(library.is_contiguous(array) != library.is_packed(array) for array in arrays.values()):
        return None
    sizes = [name for name in signature.sizes if name in form.keywords]
    numbers = {name: parameters.numbers[name] for name in (*signature.scalars, *sizes)}
    source = _template().render(
        form=form,
        arrays=call.names,
        given=call.given,
        written=call.written,
        results=parameters.results,
        outputs=signature.outputs,
        scalars=signature.scalars,
        sizes=sizes,
        numbers=numbers,
        hazards=[(written, other) for written in call.written for other in call.given if other != written],
        chooser=call.chooser,
    )
    namespace: dict[str, Any] = {
        "latest": (None, lambda *arrays: False),  # The layout that the next call most likely has, and its test.
        "is_watched": is_watched,
        "check": call.chooser.check,
        **{f"{name}_fits": library.recogniser([array], exactly=False) for name, array in arrays.items()},
        **{name: getattr(library, name) for name in ("recogniser", "is_packed", "address", "mark_written")},
        **{name: getattr(call, name) for name in ("layouts", "lay_out", "prepare", "run", "stream")},
        **{f"{name}_checked": number.checked for name, number in numbers.items()},
        **{f"{name}_default": number.default for name, number in numbers.items()},
    }
    exec(_compiled(source), namespace)
    shortcut: Shortcut = namespace["shortcut"]
    return shortcut


@cache
def _template() -> jinja2.Template:
    text = Path(__file__).with_suffix(".py.j2").read_text(encoding="utf-8")
    return jinja2.Environment(undefined=jinja2.StrictUndefined, trim_blocks=True).from_string(text)


@lru_cache(maxsize=256)
def _compiled(source: str) -> CodeType:
    return compile(source, "<shortcut>", "exec")
