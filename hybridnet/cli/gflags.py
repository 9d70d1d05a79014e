"""Flags as Caffe's programs take them: one dash or two, ``-noflag`` and ``-flag=false``."""

import re
from collections.abc import Container

_FLAG = re.compile(r"--?([a-z][\w-]+)(?:=(.*))?", re.DOTALL)
_PREFIXES = dict.fromkeys(("true", "t", "yes", "y", "1"), "--") | dict.fromkeys(
    ("false", "f", "no", "n", "0"), "--no-"
)


def respell(word: str, switches: Container[str]) -> str:
    """Return a word of a command line as argparse expects it. Switches are flags with no value."""
    if (match := _FLAG.fullmatch(word)) is None:
        return word
    name, value = match.groups()
    if value is None:
        is_negated = name.startswith("no") and name[2:] in switches
        return f"--no-{name[2:]}" if is_negated else f"--{name}"
    if name in switches and value.lower() in _PREFIXES:
        return _PREFIXES[value.lower()] + name
    return f"--{name}={value}"
