"""Ways to damage a file: blindly, or one field at a time so that it still parses."""

import copy
import math
import re

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

INTEGERS = [0, 1, -1, 2, -2, 3, 4, 5, 7, 64, 255, -129, 30_000, 10**6, 2**28, 2**31 - 1, -(2**31), 2**40, 2**63 - 1]
FLOATS = [0.0, -1.0, 0.5, 1e-45, 1e-20, 1e9, 3e38, -3e38, math.inf, -math.inf, math.nan]
SIZES = {"i", "ints", "size", "dims", "dim_value", "int64_data", "raw_data", "tensor_content", "shape", "data"}
"""Fields that are chosen more often, since they decide what is allocated."""

OPERATOR_FIELDS = {"onnx.NodeProto.op_type", "NodeDef.op", "OperatorDef.type"}
ATTRIBUTE_MESSAGES = {"AttributeProto", "AttrValue", "Argument"}

WORDS = [b"", b"0", b"-1", b"1e999", b"9" * 30, b"null", b"true", b'"x"', b"[]", b"{}", b"[" * 5000]


def damaged(content, random):
    """Cut short, or with bits flipped, bytes overwritten, or a run lost or repeated."""
    data, at = bytearray(content), random.randrange(len(content))
    match random.randrange(6):
        case 0:
            del data[at:]
        case 1:
            data[at] ^= 1 << random.randrange(8)
        case 2:
            for _ in range(random.randint(1, 8)):
                data[random.randrange(len(data))] = random.randrange(256)
        case 3:
            data[at & ~3 : (at & ~3) + 4] = (random.choice(INTEGERS) % 2**32).to_bytes(4, "little")
        case 4:
            del data[at : at + random.randint(1, 64)]
        case 5:
            data[at:at] = data[max(at - random.randint(1, 64), 0) : at]
    return bytes(data)


def with_other_word(content, random):
    """Text in which one number, string or name has been replaced."""
    words = list(re.finditer(rb'"[^"]*"|[-\w.]+', content))
    word, other = random.choice(words), random.choice([random.choice(words)[0], random.choice(WORDS)])
    if (numbers := [word for word in words if word[0].isdigit()]) and random.random() < 0.5:
        word, other = random.choice(numbers), b"%d" % random.choice(INTEGERS)
    return content[: word.start()] + other + content[word.end() :]


def _other(value, peers, random):
    """Strings come from elsewhere in the file, which makes cycles, clashes, and operators with others' inputs."""
    match value:
        case bool():
            return not value
        case int():
            return random.choice([*INTEGERS, value + 1, value - 1, value * 2, random.randrange(24)])
        case float():
            return random.choice(FLOATS)
        case bytes() if len(value) >= 4 and not value.decode("latin1").isprintable():
            return _with_other_number(value, random)
    return random.choice([value[:0], *(peer for peer in peers if type(peer) is type(value))])


def _with_other_number(content, random):
    dtype = np.dtype(random.choice(["<i4", "<i8", "<f4"]))
    word = np.array(random.choice(FLOATS if dtype.kind == "f" else INTEGERS)).astype(dtype).tobytes()
    at = random.randrange(max(len(content) // len(word), 1)) * len(word)
    return (content[:at] + word + content[at + len(word) :])[: len(content)]


def _change_list(items, peers, random):
    at, choice = random.randrange(len(items)), random.random()
    if choice < 0.15:
        del items[at : random.choice([at + 1, None])]
    elif choice < 0.3 or not isinstance(items[at], int | float | str | bytes):
        items.extend([copy.deepcopy(items[at])] * random.choice([1, 1, 40]))
    else:
        items[at] = _other(items[at], peers, random)


def _protobuf_fields(message):
    for field, value in message.ListFields():
        yield message, field, value
        if field.message_type:
            for inner in value if field.is_repeated else [value]:
                yield from _protobuf_fields(inner)


def with_other_field(message, random):
    """Changes the protobuf message in place."""
    fields = list(_protobuf_fields(message))
    if not fields:
        return
    peers = [item for _, field, value in fields for item in (value[:9] if field.is_repeated else [value])]
    ((owner, field, value),) = random.choices(fields, [5 if field.name in SIZES else 1 for _, field, _ in fields])
    try:
        if field.is_repeated:
            _change_list(value, peers, random)
        elif field.message_type or random.random() < 0.1:
            owner.ClearField(field.name)
        else:
            setattr(owner, field.name, _other(value, peers, random))
    except (ValueError, TypeError):  # the field cannot hold that value
        with_other_field(message, random)


def with_other_operator(message, kinds, random):
    """Gives one node of a protobuf message another operator, in place. The node keeps its inputs and attributes."""
    places = [(owner, field) for owner, field, _ in _protobuf_fields(message) if field.full_name in OPERATOR_FIELDS]
    if places:
        owner, field = random.choice(places[-3:])
        setattr(owner, field.name, random.choice(kinds))


def with_other_attribute_type(message, random):
    """Gives one attribute of a protobuf message a value of another type, in place."""
    owners = [owner for owner, _, _ in _protobuf_fields(message) if owner.DESCRIPTOR.name in ATTRIBUTE_MESSAGES]
    if not owners:
        return
    owner, (name, value) = random.choice(owners), random.choice([("i", 2), ("f", 1.5), ("s", b"x"), ("s", b"\xff")])
    for field, _ in owner.ListFields():
        if field.name != "name":
            owner.ClearField(field.name)
    if owner.DESCRIPTOR.name == "AttrValue" and random.random() < 0.3:
        getattr(owner.list, name).append(value)
    else:
        setattr(owner, name, value)


def _table_fields(table):
    for name, value in vars(table).items():
        if value is not None and name not in ("name", "description", "isVariable", "hasRank", "version"):
            yield table, name, value
        for inner in value if isinstance(value, list) else [value]:
            if hasattr(inner, "Pack"):
                yield from _table_fields(inner)


def with_other_tflite_field(content, random):
    model = schema.ModelT.InitFromPackedBuf(content)
    fields = list(_table_fields(model))
    weights = [5 if name in SIZES or "Options" in type(owner).__name__ else 1 for owner, name, _ in fields]
    ((owner, name, value),) = random.choices(fields, weights)
    if name in ("data", "customOptions") and len(value):
        value = np.frombuffer(_with_other_number(bytes(value), random), np.uint8)
    elif isinstance(value, list | np.ndarray) and len(value):
        _change_list(value := value.tolist() if isinstance(value, np.ndarray) else value, [], random)
    elif name in ("builtinCode", "deprecatedBuiltinCode"):
        owner.builtinCode = random.randrange(162)
        name, value = "deprecatedBuiltinCode", min(owner.builtinCode, 127)
    else:
        value = _other(value, [], random) if isinstance(value, int | float) else None
    setattr(owner, name, value)
    builder = flatbuffers.Builder()
    try:
        builder.Finish(model.Pack(builder), b"TFL3")
    except (TypeError, OverflowError):  # the field cannot hold that value
        return with_other_tflite_field(content, random)
    return bytes(builder.Output())


def _json_places(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from _json_places(value[key])


def with_other_json_value(entries, targets, random):
    """Changes one value in the JSON of an archive's entries, in place."""
    places = list(_json_places(entries))
    weights = [5 if key in ("as_int", "target") or isinstance(key, int) else 1 for _, key in places]
    ((owner, key),) = random.choices(places, weights)
    value, peers, choice = owner[key], [other[name] for other, name in places], random.random()
    if key == "target":
        owner[key] = random.choice(targets)
    elif choice < 0.1:
        del owner[key]
    elif isinstance(value, list) and value:
        _change_list(value, peers, random)
    elif choice < 0.2 or not isinstance(value, int | float | str | bytes):
        owner[key] = copy.deepcopy(random.choice([None, *(peer for peer in peers if not isinstance(peer, bytes))]))
    else:
        owner[key] = _other(value, peers, random)
