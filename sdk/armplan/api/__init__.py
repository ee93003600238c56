"""All that `import armplan` offers. The commands that need a board are the methods of Job."""

from armplan_boards import Board
from armplan_compiler.bundle.check import Agreement
from armplan_compiler.errors import ArmplanError, BoardError, CheckError, ModelError, UsageError
from armplan_compiler.ir.metadata import Detection
from armplan_compiler.ir.preprocessing import Preprocessing
from armplan_compiler.quantizer import Recipe
from armplan_runtime.meaning import Prediction

from ..board.gpu import OpenclDevice
from ..board.health import Health
from ..board.identify import Findings
from ..data.labels import LabelledData
from ..deploy.fleet import Fleet, Outcome, on_each
from ..deploy.services import Service, ServiceFile, ServiceRemoval
from ..deploy.versions import Removal, Status
from ..listener import Listener
from ..reports.compare import Comparison, compare
from ..reports.estimates import BoardEstimate, Estimate, LatencyPrediction
from ..reports.files import save_html, save_json, save_junit, save_markdown, save_trace
from ..reports.gates import Gated, Gates, Verdict, gate
from ..reports.types import (
    BackendBenchmarks,
    Benchmark,
    Compilation,
    Conditions,
    Deployment,
    DetectionEvaluation,
    DetectionScore,
    Evaluation,
    Inspection,
    Latency,
    LayerTime,
    Placement,
    Profile,
    QuantizedModel,
    Run,
    Score,
    Tuning,
)
from ..selftests.report import SelfTest
from ..transports.target import Target
from .compiling import boards, compile, inspect, quantize
from .device import Device
from .estimation import estimate
from .evaluation import evaluate, evaluate_on
from .job import Job
from .model import Model, ModelOptions
from .remote_model import RemoteModel
from .self_testing import selftest
from .settings import load_settings

__all__ = [
    "Agreement",
    "ArmplanError",
    "BackendBenchmarks",
    "Benchmark",
    "Board",
    "BoardError",
    "BoardEstimate",
    "CheckError",
    "Comparison",
    "Compilation",
    "Conditions",
    "Deployment",
    "Detection",
    "DetectionEvaluation",
    "DetectionScore",
    "Device",
    "Estimate",
    "Evaluation",
    "Findings",
    "Fleet",
    "Gated",
    "Gates",
    "Health",
    "Inspection",
    "Job",
    "LabelledData",
    "Latency",
    "LatencyPrediction",
    "LayerTime",
    "Listener",
    "Model",
    "ModelError",
    "ModelOptions",
    "OpenclDevice",
    "Outcome",
    "Placement",
    "Prediction",
    "Preprocessing",
    "Profile",
    "QuantizedModel",
    "Recipe",
    "RemoteModel",
    "Removal",
    "Run",
    "Score",
    "SelfTest",
    "Service",
    "ServiceFile",
    "ServiceRemoval",
    "Status",
    "Target",
    "Tuning",
    "UsageError",
    "Verdict",
    "boards",
    "compare",
    "compile",
    "estimate",
    "evaluate",
    "evaluate_on",
    "gate",
    "inspect",
    "load_settings",
    "on_each",
    "quantize",
    "save_html",
    "save_json",
    "save_junit",
    "save_markdown",
    "save_trace",
    "selftest",
]
