"""Every option, declared once for its flag, its key in armplan.toml and its field in the API.

To add one, add a row to OPTIONS and the API field that it fills. `sdk --help` loads this module, so it names those
fields as text and imports neither NumPy nor the compiler.
"""

from dataclasses import KW_ONLY, dataclass
from enum import Enum, Flag, auto
from functools import partial

from .option_types import (
    ACCURACY,
    BOOLEAN,
    BYTES,
    COUNT,
    INTEGER,
    MILLISECONDS,
    NUMBER,
    NUMBERS,
    PATH,
    PATHS,
    PATTERNS,
    PERCENT,
    QUANTIZED_TYPE,
    SCALAR,
    SHAPE,
    TEXT,
    TEXTS,
    ValueType,
    assignments,
)
from .text import parse_shape


class Place(Flag):
    """Where an option may stand in armplan.toml."""

    NOWHERE = 0
    TOP = auto()
    """Before any table. A NAME=VALUE option is a table of its own there, such as [input]."""

    BOARD = auto()
    """In a [boards.NAME] table."""


class Merge(Enum):
    """What a flag does to the value from armplan.toml."""

    REPLACE = auto()
    REPLACE_UNLESS_EMPTY = auto()
    BY_NAME = auto()
    """Replaces only the entries that it names."""

    EXCLUSIVE = auto()
    """Also discards the file's values for the other exclusive options."""


@dataclass(frozen=True)
class Option:
    flag: str
    """Without dashes, a positional argument."""

    type: ValueType
    metavar: str | None = None
    help: str | None = None
    _: KW_ONLY
    commands: tuple[str, ...]
    field: str | None = None
    """The API field that it fills. With none, the command's handler reads the value and passes it on."""

    toml: Place = Place.NOWHERE
    toml_key: str | None = None
    """By default, the flag without its dashes."""

    merge: Merge = Merge.REPLACE
    needs: tuple[str, ...] = ()
    """It has no effect unless one of these flags, or its key in armplan.toml, is given too."""

    short: str | None = None
    repeats: bool = False
    required: bool = False
    default: float | None = None

    @property
    def name(self) -> str:
        return self.flag.removeprefix("--").replace("-", "_")

    @property
    def key(self) -> str:
        return self.toml_key or self.flag.removeprefix("--")


TIMING_COMMANDS = ("bench", "profile")
JOB_COMMANDS = ("deploy", "run", "tune", *TIMING_COMMANDS)
RUNNING_COMMANDS = ("eval", *JOB_COMMANDS)
TARGET_COMMANDS = ("selftest", *RUNNING_COMMANDS)
COMPILING_COMMANDS = ("compile", *RUNNING_COMMANDS)
PLANNING_COMMANDS = ("estimate", *COMPILING_COMMANDS)
MODEL_COMMANDS = ("inspect", "quantize", *PLANNING_COMMANDS)
GATED_COMMANDS = ("bench", "eval", "compare", "estimate")
VERSION_COMMANDS = ("status", "rollback", "remove", "service")
DEVICE_COMMANDS = ("probe", *VERSION_COMMANDS)

HOST, SERIAL, PLACE, INT8, FP16 = "--host", "--serial", "--place", "--quantize int8", "--precision fp16"

_model = partial(Option, commands=MODEL_COMMANDS, toml=Place.TOP)
_int8 = partial(_model, needs=(INT8,))
_target = partial(Option, commands=(*TARGET_COMMANDS, *DEVICE_COMMANDS), toml=Place.BOARD)
_eval = partial(Option, commands=("eval",))
_timing = partial(Option, commands=TIMING_COMMANDS)
_profile = partial(Option, commands=("profile",))

# Each command's help lists its options in this order. A flag has several rows where its meaning depends on the command.
# fmt: off
OPTIONS = (
    _model("files", PATHS, "[MODEL]...", toml_key="model"),
    Option("files", PATHS, "[NAME]", commands=VERSION_COMMANDS),
    Option("files", PATHS, "SAVED.json...", commands=("compare",)),

    _model("--input", assignments(SHAPE, parse_shape), "NAME=SHAPE", "Fix a shape, or cut at a tensor.",
           field="ModelOptions.inputs", repeats=True, merge=Merge.BY_NAME),
    _model("--output", TEXTS, "NAME", "Make this tensor an output.",
           field="ModelOptions.outputs", repeats=True),
    _model("--set", assignments(SCALAR, example="is_training=false"), "NAME=VALUE", "Pin an input to a constant.",
           field="ModelOptions.constants", repeats=True, merge=Merge.BY_NAME),
    _model("--dim", assignments(SCALAR, example="tokens=1..128"), "NAME=SIZE|LOW..HIGH",
           "Fix the axes of that name, or let each run choose their length.",
           field="ModelOptions.dims", repeats=True, merge=Merge.BY_NAME),
    _model("--state", assignments(TEXT, example="state=next_state"), "INPUT=OUTPUT",
           "Keep this output on the board, as the next run's input; * matches any text.",
           field="ModelOptions.state", repeats=True, merge=Merge.BY_NAME),
    _model("--carry-state", BOOLEAN, None, "TFLite layers that take a whole sequence keep their state between runs.",
           field="ModelOptions.carry_state"),
    _model("--signature", TEXT, "NAME", "Which signature of a TFLite file to take. [its first subgraph]",
           field="ModelOptions.signature"),
    _model("--backend", TEXT, "cpu|opencl", "Where to run it; `sdk bench` also takes all. [cpu]",
           field="ModelOptions.backend", toml=Place.TOP | Place.BOARD, merge=Merge.REPLACE_UNLESS_EMPTY),

    _model("--quantize", QUANTIZED_TYPE, "int8|int4|none", "Quantize a float model first.",
           field="ModelOptions.quantize"),
    _int8("--calibration", PATH, "DATA", "A folder of images, or an .npz or .npy of samples.",
          field="ModelOptions.calibration", needs=(INT8, FP16)),
    _int8("--activations", TEXT, "auto|static|dynamic", "Dense layers' input scales: calibrated, or per row. [auto]",
          field="ModelOptions.recipe.activations"),
    _int8("--ranges", TEXT, "error|minmax|percentile", "How to choose each tensor's range. [error]",
          field="ModelOptions.recipe.ranges"),
    _int8("--percentile", NUMBER, "P", "For --ranges percentile. [99.99]",
          field="ModelOptions.recipe.percentile"),
    _int8("--keep-float", PATTERNS, "NAME", "Leave this layer in float; * matches any text.",
          field="ModelOptions.recipe.keep_float", repeats=True),
    _int8("--max-error", NUMBER, "E", "Exit with 5 if an output is further from float.",
          field="ModelOptions.recipe.max_error", needs=(INT8, FP16)),
    _int8("--auto-float", BOOLEAN, None, "Keep enough layers in float to meet --max-error.",
          field="ModelOptions.recipe.auto_float"),
    _int8("--input-type", TEXT, "float|int8|uint8", "What the quantized model takes. [float]",
          field="ModelOptions.recipe.input_type"),
    _int8("--output-type", TEXT, "float|int8|uint8", "What the quantized model gives. [float]",
          field="ModelOptions.recipe.output_type"),

    _model("--resize", TEXT, "crop|stretch|pad", "How an image of another shape is fitted. [crop]",
           field="ModelOptions.preprocessing.resize"),
    _model("--crop", NUMBER, "SHARE", "First keep only this share of an image's sides. [1]",
           field="ModelOptions.preprocessing.crop"),
    _model("--channels", TEXT, "rgb|bgr", "The model's channel order. [rgb]",
           field="ModelOptions.preprocessing.channels"),
    _model("--mean", NUMBERS, "M[,M,M]", "Subtract this from pixels of 0 to 255. [0]",
           field="ModelOptions.preprocessing.mean"),
    _model("--scale", NUMBERS, "S[,S,S]", "Then multiply by this, such as 1/127.5. [1]",
           field="ModelOptions.preprocessing.scale"),
    _model("--frame", TEXT, "WxH:FORMAT", "Take a camera's frame, such as 640x480:nv12, and convert it in the plan.",
           field="ModelOptions.frame"),
    _model("--frame-stride", COUNT, "BYTES", "From one row of the frame to the next, if its rows are padded.",
           field="ModelOptions.frame_stride"),
    _model("--frame-colors", TEXT, "bt601|bt709[-full]", "The colour space of a YUV frame. [bt601]",
           field="ModelOptions.frame_colors"),
    _model("--layout", TEXT, "nhwc|nchw", "Take and give images in this layout. [the file's]",
           field="ModelOptions.layout"),

    _model("--labels", PATH, "FILE", "The classes' names, one a line. [the file's own]",
           field="ModelOptions.labels"),
    _model("--detect", BOOLEAN, None, "Decode a detector's outputs in the plan, to boxes, scores and classes.",
           field="ModelOptions.detect"),
    _model("--head", TEXT, "yolov5|yolov8|end-to-end|ssd", "The detector's kind, where the model does not show it.",
           field="ModelOptions.detection.head"),
    _model("--min-score", NUMBER, "S", "Drop boxes that score less. [0.25; 0.001 for `sdk eval`]",
           field="ModelOptions.detection.min_score"),
    _model("--max-overlap", NUMBER, "IOU", "Drop a box that overlaps a better one of its class by more. [0.45]",
           field="ModelOptions.detection.max_overlap"),
    _model("--max-detections", COUNT, "N", "Keep no more boxes than this. [100]",
           field="ModelOptions.detection.max_detections"),

    _model("--precision", TEXT, "float32|fp16", "Of float layers. fp16 needs a GPU or a newer core.",
           field="ModelOptions.precision", commands=PLANNING_COMMANDS, merge=Merge.REPLACE_UNLESS_EMPTY),
    _model("--optimize", TEXT, "speed|size", "size keeps weights at their stored size, and the arena least. [speed]",
           field="ModelOptions.optimize", commands=PLANNING_COMMANDS, merge=Merge.REPLACE_UNLESS_EMPTY),
    _model("--board", TEXT, "NAME", "One of `sdk boards`, auto, or your own .toml profile.",
           commands=COMPILING_COMMANDS, merge=Merge.REPLACE_UNLESS_EMPTY),
    Option("--board", TEXT, "NAME", "One of `sdk boards`, or your own .toml profile. [every ARM board]",
           commands=("estimate",), repeats=True),
    Option("--board", TEXT, "NAME", "One of `sdk boards`, or your own .toml profile. [auto]", commands=("selftest",)),
    Option("--backend", TEXT, "cpu|opencl|all", "What to test. [all that the probe finds]", commands=("selftest",)),
    Option("--board", TEXT, "NAME", "Use this board's table in armplan.toml.", commands=DEVICE_COMMANDS),
    _model("--data", PATH, "FILE", "An .npz of the inputs, or an image.", commands=("compile", *JOB_COMMANDS)),
    Option("--sequence", BOOLEAN, None, "Each array of --data has one more axis in front: a step per run.",
           commands=("compile", "deploy", "run", *TIMING_COMMANDS)),

    _target("--host", TEXT, "[USER@]HOST[:PORT]", "Reach the board over SSH.",
            field="Target.host", repeats=True, merge=Merge.EXCLUSIVE),
    _target("--identity", PATH, "FILE", "The private key to log in with.",
            field="Target.identity", needs=(HOST, PLACE)),
    _target("--accept-host-key", BOOLEAN, None, "Trust and record the key of a new host.",
            field="Target.accept_host_key", needs=(HOST, PLACE)),
    _target("--serial", TEXT, "[USER@]DEVICE", "Reach the board over its serial console.",
            field="Target.serial", merge=Merge.EXCLUSIVE),
    _target("--baud", COUNT, "N", "The console's speed. [the board's; mostly 115200]",
            field="Target.baud", needs=(SERIAL, PLACE)),
    _target("--replace-host-key", BOOLEAN, None, "Trust and record the host's key even if it has changed.",
            field="Target.replace_host_key", needs=(HOST, PLACE)),
    _target("--legacy-ssh", BOOLEAN, None, "Allow ssh-rsa, for the Dropbear of PetaLinux 2020 and before.",
            field="Target.legacy_ssh", needs=(HOST, PLACE)),
    _target("--place", TEXT, "[USER@]NAME|TAG=VALUE,...", "Take a turn on a board that labgrid shares.",
            field="Target.place", repeats=True, merge=Merge.EXCLUSIVE),
    _target("--coordinator", TEXT, "HOST[:PORT]", "labgrid's coordinator. [$LG_COORDINATOR]",
            field="Target.coordinator", needs=(PLACE,)),
    _target("--wait", INTEGER, "SECONDS", "Give up on a place that stays busy. [600]",
            field="Target.wait", needs=(PLACE,)),
    _target("--resource", TEXT, "NAME", "Reach the place by this resource. [NetworkService, else NetworkSerialPort]",
            field="Target.resource", needs=(PLACE,)),
    _target("--folder", TEXT, "FOLDER", "Where on the board to keep models. [~/armplan]",
            field="Target.folder", needs=(HOST, SERIAL, PLACE), merge=Merge.REPLACE_UNLESS_EMPTY),
    _target("--timeout", COUNT, "SECONDS", "Give up on a run. [600]",
            field="Target.timeout"),
    _target("--emulate", BOOLEAN, None, "Run under QEMU as the board's core.",
            field="Target.emulate", commands=TARGET_COMMANDS, merge=Merge.EXCLUSIVE),
    _target("--threads", COUNT, "N", "By default, one for each of the board's big cores.", commands=TARGET_COMMANDS),

    _eval("--data", PATH, "DATA", "An .npz, class folders, a CSV file, COCO JSON, or images with YOLO labels.",
          required=True),
    _eval("--images", PATH, "FOLDER", "Where the images of a COCO JSON file are. [near it]"),
    _eval("--classes", PATH, "FILE", "The classes' names, one a line, in the model's order."),
    _eval("--label-offset", INTEGER, "N", "Add this to each label. [0]", default=0),
    _eval("--limit", COUNT, "N", "Use no more samples than this, evenly spaced."),
    _eval("--beside", PATH, "MODEL", "Score this model file or bundle too."),

    _timing("--runs", COUNT, "N", "Stop after this many runs. [200]", default=200),
    _timing("--seconds", NUMBER, "SECONDS", "Start no run after this time. [10]", default=10),
    _timing("--warmups", INTEGER, "N", "Untimed runs after the first. [5]", default=5),
    _timing("--save", PATH, "OUT.json", "Keep the report, for `sdk compare`."),
    Option("--sweep", BOOLEAN, None, "Time each thread count up to --threads.", commands=("bench",)),
    _profile("--html", PATH, "OUT.html", "Write a page of charts."),
    _profile("--trace", PATH, "OUT.json", "Write a trace for ui.perfetto.dev."),
    _profile("--mhz", NUMBER, "MHZ", "The clock, for the peak and modelled rates, if the board reports none."),
    Option("--mhz", NUMBER, "MHZ", "The clock. [each board's usual one]", commands=("estimate",)),
    Option("--seconds", NUMBER, "SECONDS", "The most to spend. [300]", commands=("tune",), default=300),

    Option("--save", PATH, "OUT.json", "Keep the report, for `sdk compare`.", commands=("estimate",)),
    Option("--max-latency", MILLISECONDS, "MS", "Exit with 5 if the latency is higher.",
           field="Gates.max_latency_ms", commands=("bench", "estimate")),
    Option("--max-memory", BYTES, "SIZE", "Exit with 5 if it needs more memory than this, such as 64MB.",
           field="Gates.max_memory_bytes", commands=("bench", "estimate")),
    _eval("--min-accuracy", ACCURACY, "PERCENT", "Exit with 5 if a model's top-1 accuracy or mAP is lower.",
          field="Gates.min_accuracy"),
    _eval("--max-drop", PERCENT, "POINTS", "Exit with 5 if a model is further below the first, or int8 below float.",
          field="Gates.max_drop"),
    Option("--max-regression", PERCENT, "PERCENT", "Exit with 5 if a later file is this much slower than the first.",
           field="Gates.max_regression", commands=("compare",)),
    Option("--markdown", PATH, "OUT.md", "Write a summary for a pull request.", commands=GATED_COMMANDS),
    Option("--junit", PATH, "OUT.xml", "Write the gates' results as JUnit XML.", commands=GATED_COMMANDS),

    Option("--pipeline", TEXT, "COMMAND", "A shell command, such as 'SOURCE | runner stream --json | SINK'.",
           commands=("service",), required=True),
    Option("--print", BOOLEAN, None, "Print the unit or init script, and install nothing.", commands=("service",)),
    Option("--service", BOOLEAN, None, "Remove only the model's service.", commands=("remove",)),
    Option("--yes", BOOLEAN, None, "Use root for the service without asking.", commands=("service", "remove")),

    Option("--bundle", PATH, "FOLDER", "Where to write it.", commands=("compile",), short="-o", required=True),
    Option("--save", PATH, "FILE", "Where to write it.", commands=("quantize",), short="-o", required=True),
    Option("--save", PATH, "OUT.json", "Where to write the report. [selftest.json]", commands=("selftest",)),
    Option("--save", PATH, "OUT.npz", "Where to write the outputs.", commands=("run",)),
    Option("--draw", PATH, "OUT.png", "Draw the boxes or the best classes on the picture.", commands=("run",)),
)
# fmt: on


def options_filling(api_class: type) -> list[Option]:
    return [option for option in OPTIONS if option.field and option.field.startswith(f"{api_class.__name__}.")]
