"""Rewording protobuf's complaints about a net definition for the person who has to fix it."""

import re

from google.protobuf.text_format import ParseError

from hybridnet.errors import did_you_mean
from hybridnet.formats import schema
from hybridnet.formats.caffe_forks import fork_hint

_LONGEST_QUOTE = 200
_SOLVER_SETTING = re.compile(r"^[^#\n]*\b(?:net|train_net|base_lr|max_iter)\s*:", re.MULTILINE)
_DASH_IN_NUMBER = re.compile(r":\s*(?:[\d.]+[eE])?([\u2010-\u2015\u2212])")
_REMEDIES = {
    r"^Expected string but found": "Put names, types and paths in straight quotes.",
    r"^Expected identifier or number, got /": "Comments start with '#'.",
    r"codec can't decode": "A backslash starts an escape: write paths with forward slashes.",
}


def explain(error: ParseError, text: str) -> str:
    """Return the cause of ``error``, raised while parsing ``text``, with a remedy if known."""
    # Protobuf opens with the position and, for some errors, a copy of the whole line.
    cause = re.sub(r"^\d+(:\d+)? : ('.*?': )?", "", str(error))
    cause = re.sub(r"(\w{100})\w+", r"\1", cause)  # No name is that long.
    on_last_line = (error.GetLine() or 0) > text.rstrip().count("\n")
    if cause == 'Expected "}".' or (on_last_line and text.count("{") > text.count("}")):
        return "the text ends inside a block. The file is cut short, or a '}' is missing."
    if match := re.match(r'Message type "caffe\.(\w+)" has no field named "(\w+)"', cause):
        if match[1] == "NetParameter" and _SOLVER_SETTING.search(text):
            return "this is a solver file, not a net definition. Pass the file its 'net' names."
        if (
            match[1] == "SolverParameter"
            and match[2] in schema.NetParameter.DESCRIPTOR.fields_by_name
        ):
            return "this is a net definition, not a solver file. A solver names it as its 'net'."
        return _unknown_field(*match.groups())
    if match := re.match(r'Enum type "([\w.]+)" has no value named (.*)\.', cause):
        return _unknown_enum_value(*match.groups())
    if match := re.match(r'Message type .* should not have multiple "(\w+)" fields', cause):
        return f"the field {match[1]!r} is given twice. Keep one."
    quoted = re.sub(r"[^ -~]", _spelt_out, cause[:_LONGEST_QUOTE])
    line = "".join(text.split("\n")[(error.GetLine() or 0) - 1 :][:1])
    if dash := _DASH_IN_NUMBER.search(line.partition("#")[0]):
        return f"a number has the dash U+{ord(dash[1]):04X}. Type a plain '-'."
    for symptom, remedy in _REMEDIES.items():
        if re.search(symptom, cause):
            return f"{quoted.rstrip('.')}. {remedy}"
    return quoted


def _spelt_out(character: re.Match[str]) -> str:
    """Editors and web pages leave characters that cannot be seen, such as zero-width spaces."""
    if character[0].isprintable():
        return character[0]
    return f"the invisible character U+{ord(character[0]):04X}"


def _unknown_field(message: str, name: str) -> str:
    if name[0].isdigit():
        return f"{name} stands where a field name should. Write 0.5, not 0,5, and lists as [1, 2]."
    if message != "NetParameter" and name in ("layer", "layers"):
        return "a new layer starts inside this one. A '}' is missing above."
    cause = f"{message} has no field {name!r}."
    if message == "NetParameter" and name in schema.LayerParameter.DESCRIPTOR.fields_by_name:
        return f"{cause} It belongs inside a layer: is there a '}}' too many above?"
    known = schema.DESCRIPTOR.message_types_by_name[message].fields_by_name
    return cause + (
        fork_hint(name) or did_you_mean(name, known) or " It may come from a fork of Caffe."
    )


def _unknown_enum_value(full_name: str, value: str) -> str:
    enum = schema.DESCRIPTOR.pool.FindEnumTypeByName(full_name)
    cause = f"{full_name.removeprefix('caffe.')} has no value {value[:_LONGEST_QUOTE]}."
    if value.startswith(('"', "'")):
        cause += " Write it without quotes."
    known = list(enum.values_by_name)
    hint = fork_hint(value) or did_you_mean(value.strip("\"'"), known)
    return cause + (hint or f" Choose from {', '.join(known)}.")
