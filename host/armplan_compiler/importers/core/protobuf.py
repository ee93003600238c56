"""Protobuf message classes made at run time from a short description, with only the fields that we read."""

import difflib
import re
from collections.abc import Mapping
from typing import Any, TypeAlias

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

from ... import limits
from ...errors import ModelError
from . import checks
from .source import ModelFile

Message: TypeAlias = Any
_Field = descriptor_pb2.FieldDescriptorProto
_TOKEN = re.compile(
    r"""  "(?:[^"\\\n]++|\\.)*+"? | '(?:[^'\\\n]++|\\.)*+'? | \#.*
        | (?P<open>[{<]) | (?P<close>[}>]) | (?P<name>\w++)(?=\s*+[:{<]) | \w++""",
    re.VERBOSE,
)


class Schema:
    """Each message is its fields, as in a .proto file: "string name = 1; repeated Part parts = 2".

    Each enum lists its values' names by number. `unread` names each message's other fields, which text may hold.
    """

    def __init__(
        self,
        messages: Mapping[str, str],
        unread: Mapping[str, str],
        enums: Mapping[str, Mapping[int, str]] | None = None,
    ) -> None:
        self._unread = unread
        file = descriptor_pb2.FileDescriptorProto(name="schema.proto", syntax="proto2")
        for name, values in (enums or {}).items():
            enum = file.enum_type.add(name=name)
            for number, value in values.items():
                enum.value.add(name=value, number=number)
        for name, fields in messages.items():
            file.message_type.add(name=name, field=[_field(text) for text in fields.split(";")])
        self._pool = descriptor_pool.DescriptorPool()
        self._pool.Add(file)

    def new(self, name: str) -> Message:
        return message_factory.GetMessageClass(self._pool.FindMessageTypeByName(name))()

    def parse(self, name: str, file: ModelFile) -> Message:
        """Parses the binary or the text form. Only the binary form has control characters."""
        message = self.new(name)
        if re.search(rb"[\x00-\x08\x0e-\x1f]", file.content):
            message.ParseFromString(file.content)
            return message
        text = checks.text(file.content).removeprefix("\ufeff")
        try:
            self._check_names(text, message.DESCRIPTOR)
            return text_format.Parse(text, message, allow_unknown_field=True)
        except text_format.ParseError as error:
            raise ModelError(f"{file.path} is not a valid text {name}. Correct it at line {error!s:.200}") from None

    def _check_names(self, text: str, root: Any) -> None:
        """Finds misspelt fields, which the parser would skip as it does the fields that we do not read.

        While the scan is inside a field that we do not read, `message` is None.
        """
        enclosing: list[tuple[Any, Any]] = []
        message, inner = root, None
        for token in _TOKEN.finditer(text):
            if token["open"]:
                enclosing.append((message, inner))
                limits.require_nesting(len(enclosing))
                message, inner = inner, None
            elif token["close"] and enclosing:
                message, inner = enclosing.pop()
            elif (name := token["name"]) and message:
                field, unread = message.fields_by_name.get(name), self._unread.get(message.name, "").split()
                if not field and name not in unread:
                    close = difflib.get_close_matches(name, [*message.fields_by_name, *unread], 1)
                    hint = f" Did you mean {close[0]!r}?" if close else ""
                    line = text.count("\n", 0, token.start()) + 1
                    raise text_format.ParseError(f"{line}: {message.name} has no field {name!r}.{hint}")
                inner = field and field.message_type


def _field(text: str) -> _Field:
    *repeated, kind, name, _, number = text.split()
    field = _Field(name=name, number=int(number), label=_Field.LABEL_REPEATED if repeated else _Field.LABEL_OPTIONAL)
    if kind.islower():
        field.type = _Field.Type.Value(f"TYPE_{kind.upper()}")
    else:
        field.type_name = kind
    return field
