"""What the runner's exit status and messages mean to the user."""

import signal

from armplan_compiler.bundle.manifest import Bundle
from armplan_compiler.errors import BoardError, UsageError

from ..transports.base import Completed, Transport

CANNOT_EXECUTE = 126
NOT_FOUND = 127
SIGNALLED = 128
TIMED_OUT = SIGNALLED + signal.SIGALRM

OTHER_BOARDS = "Choose the --board that matches it; `sdk boards` lists them. zynq is ARMv7 and zynqmp is AArch64."


class LengthsRefused(UsageError):
    """The plan would not run a record, because of its lengths or because the state is full."""

    def __init__(self, message: str, kind: str, runs: int) -> None:
        """`kind` is the runner's word for the cause. `runs` counts the records that ran before it."""
        super().__init__(f"{message}.")
        self.is_state_full, self.runs = kind == "state_full", runs


def failure_of(done: Completed, bundle: Bundle, transport: Transport) -> BoardError:
    cause = bundle.backend == "opencl" and _explain_opencl(done, bool(transport.emulator))
    return BoardError(f"the plan failed on {transport.name}: {cause or _explain(done)}")


def _explain_opencl(done: Completed, emulated: bool) -> str | None:
    if emulated and "ld-linux" in done.errors:
        return (
            "an OpenCL plan needs the board's C library and an OpenCL driver. Set QEMU_LD_PREFIX to an ARM root "
            "folder that has both, or use --board local with PoCL."
        )
    if done.status == NOT_FOUND:
        return (
            "an OpenCL plan loads the driver with glibc 2.17 or later, of the plan's own architecture, and none is "
            "there. Deploy the model with --board auto, or use --backend cpu."
        )
    if done.status in (SIGNALLED + signal.SIGSEGV, SIGNALLED + signal.SIGABRT, SIGNALLED + signal.SIGBUS):
        return (
            f"it was ended by signal {done.status - SIGNALLED}, perhaps in the OpenCL driver. Update that, or use "
            f"--backend cpu. If --board local does the same with PoCL, report it as a bug.\n{done.errors.strip()}"
        )
    return None


def _explain(done: Completed) -> str:
    said = done.errors.strip()
    if done.status == SIGNALLED + signal.SIGILL:
        return f"its CPU lacks instructions that the plan uses (illegal instruction). {OTHER_BOARDS}"
    if done.status == SIGNALLED + signal.SIGKILL:
        return "it was killed, most likely for lack of memory. Free some, or try --threads 1."
    if done.status == CANNOT_EXECUTE and "denied" in said:
        return f"{said}\nPrograms may not start from that folder. Use one that is not mounted noexec."
    if done.status == CANNOT_EXECUTE or "syntax error" in said.lower():
        return f"its kernel cannot start programs of this architecture. {OTHER_BOARDS}"
    if done.status > SIGNALLED:
        return f"it was ended by signal {done.status - SIGNALLED}. If --emulate does the same, report it as a bug."
    return said or f"exit status {done.status}"
