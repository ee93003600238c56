"""Does what a ResidentRunner does where none can stay: it starts the runner for each call, with the state in a file."""

from collections.abc import Mapping, Sequence

from .resident_runner import Record
from .runner import Runner
from .runner_failures import LengthsRefused


class RestartedRunner:
    def __init__(self, runner: Runner, has_state: bool) -> None:
        self._runner, self._has_state = runner, has_state
        self._state = runner.first_state
        self.batch_size = runner.batch_size

    @property
    def state_lengths(self) -> Mapping[str, int]:
        return self._state.lengths

    def run(self, records: Sequence[Record], independent: bool) -> tuple[list[Record], LengthsRefused | None]:
        """The outputs of the records up to the first that is refused, and that refusal."""
        run = self._runner.run_each if independent else self._advance
        try:
            return run(records), None
        except LengthsRefused as refusal:
            return run(records[: refusal.runs]) if refusal.runs else [], refusal

    def profile(self, record: Record) -> list[int]:
        """The nanoseconds of each layer, in a run that moves the state on."""
        self._runner.send_inputs(record)
        times = list(self._runner.repeat("profile", self._state, 1, 0)["layers_ns"])
        if self._has_state:
            self._advance([record])
        return times

    def reset(self) -> None:
        self._state = self._runner.first_state

    def close(self) -> None:
        """No process is left between calls."""

    def _advance(self, records: Sequence[Record]) -> list[Record]:
        done = self._runner.run_sequence(records, self._state)
        self._state = done.state
        return done.outputs
