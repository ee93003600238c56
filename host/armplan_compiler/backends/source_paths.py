"""Where the C and OpenCL sources are. The folders are given relative to a bundle's root."""

from pathlib import Path

import armplan_runtime

PACKAGE = Path(armplan_runtime.__file__).parent
RUNTIME, KERNELS, OPENCL, RUNNER_FOLDER = (
    f"armplan_runtime/native/{name}" for name in ("runtime", "kernels", "opencl", "runner")
)
OPENCL_HEADER = f"{OPENCL}/opencl.h"
