"""JSON that reads well in a review: a list or table stays on one line if it fits."""

import msgspec

LINE_LENGTH = 120


def json_text(value: object) -> str:
    return _laid_out(msgspec.to_builtins(value), "") + "\n"


def _laid_out(value: object, indent: str) -> str:
    flat = msgspec.json.format(msgspec.json.encode(value), indent=0).decode()
    if len(indent + flat) <= LINE_LENGTH or not isinstance(value, dict | list | tuple):
        return flat
    inner = indent + "  "
    if isinstance(value, dict):
        members = [f"{_laid_out(str(key), '')}: {_laid_out(member, inner)}" for key, member in value.items()]
    else:
        members = [_laid_out(member, inner) for member in value]
    return f"{flat[0]}\n{inner}" + f",\n{inner}".join(members) + f"\n{indent}{flat[-1]}"
