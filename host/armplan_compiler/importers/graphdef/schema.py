"""The parts of TensorFlow's GraphDef messages that we read. A map is a list of key and value pairs."""

from ..core.protobuf import Schema

_TYPE_NAMES = """
    FLOAT DOUBLE INT32 UINT8 INT16 INT8 STRING COMPLEX64 INT64 BOOL QINT8 QUINT8 QINT32 BFLOAT16 QINT16 QUINT16
    UINT16 COMPLEX128 HALF RESOURCE VARIANT UINT32 UINT64 FLOAT8_E5M2 FLOAT8_E4M3FN FLOAT8_E4M3FNUZ
    FLOAT8_E4M3B11FNUZ FLOAT8_E5M2FNUZ INT4 UINT4 INT2 UINT2
"""
REFERENCE_OFFSET = 100
"""The number of a reference type, such as DT_FLOAT_REF, is this much higher than that of its base type."""

DATA_TYPES = {0: "DT_INVALID"} | {
    offset + number: f"DT_{name}{suffix}"
    for offset, suffix in ((0, ""), (REFERENCE_OFFSET, "_REF"))
    for number, name in enumerate(_TYPE_NAMES.split(), 1)
}

SCHEMA = Schema(
    enums={"DataType": DATA_TYPES},
    messages={
        "GraphDef": "repeated NodeDef node = 1; FunctionDefLibrary library = 2; VersionDef versions = 4",
        "VersionDef": "int32 producer = 1",
        "NodeDef": "string name = 1; string op = 2; repeated string input = 3; repeated Attribute attr = 5",
        "Attribute": "string key = 1; AttrValue value = 2",
        "AttrValue": """
            ListValue list = 1; bytes s = 2; int64 i = 3; float f = 4; bool b = 5; DataType type = 6;
            TensorShapeProto shape = 7; TensorProto tensor = 8; string placeholder = 9; NameAttrList func = 10""",
        "ListValue": """
            repeated bytes s = 2; repeated int64 i = 3; repeated float f = 4; repeated bool b = 5;
            repeated DataType type = 6; repeated TensorShapeProto shape = 7; repeated NameAttrList func = 9""",
        "NameAttrList": "string name = 1",
        "TensorShapeProto": "repeated Dim dim = 2; bool unknown_rank = 3",
        "Dim": "int64 size = 1",
        "TensorProto": """
            DataType dtype = 1; TensorShapeProto tensor_shape = 2; bytes tensor_content = 4;
            repeated float float_val = 5; repeated double double_val = 6; repeated int32 int_val = 7;
            repeated float scomplex_val = 9; repeated int64 int64_val = 10; repeated bool bool_val = 11;
            repeated int32 half_val = 13; repeated uint32 uint32_val = 16; repeated uint64 uint64_val = 17""",
        "FunctionDefLibrary": "repeated FunctionDef function = 1",
        "FunctionDef": "OpDef signature = 1; repeated NodeDef node_def = 3; repeated Result ret = 4",
        "Result": "string key = 1; string value = 2",
        "OpDef": "string name = 1; repeated ArgDef input_arg = 2; repeated ArgDef output_arg = 3",
        "ArgDef": "string name = 1",
    },
    unread={
        "GraphDef": "version debug_info",
        "VersionDef": "min_consumer bad_consumers",
        "NodeDef": "device experimental_debug_info experimental_type",
        "ListValue": "tensor",
        "NameAttrList": "attr",
        "Dim": "name",
        "TensorProto": "version_number string_val dcomplex_val resource_handle_val variant_val float8_val",
        "FunctionDefLibrary": "gradient registered_gradients",
        "FunctionDef": "attr arg_attr resource_arg_unique_id control_ret",
        "OpDef": """
            control_output attr deprecation summary description is_commutative is_aggregate is_stateful
            allows_uninitialized_input is_distributed_communication""",
        "ArgDef": "description type type_attr number_attr type_list_attr handle_data is_ref experimental_full_type",
    },
)
