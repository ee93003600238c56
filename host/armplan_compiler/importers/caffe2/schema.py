"""The parts of Caffe2's NetDef messages that we read."""

from ..core.protobuf import Schema

SCHEMA = Schema(
    {
        "NetDef": """
            string name = 1; repeated OperatorDef op = 2;
            repeated string external_input = 7; repeated string external_output = 8""",
        "OperatorDef": """
            repeated string input = 1; repeated string output = 2; string name = 3; string type = 4;
            repeated Argument arg = 5; string engine = 7""",
        "Argument": """
            string name = 1; float f = 2; int64 i = 3; bytes s = 4;
            repeated float floats = 5; repeated int64 ints = 6; repeated bytes strings = 7; NetDef n = 8""",
    },
    unread={
        "NetDef": "type num_workers device_option arg partition_info",
        "OperatorDef": "device_option control_input is_gradient_op debug_info domain op_version",
        "Argument": "nets t tensors qtensors",
    },
)
