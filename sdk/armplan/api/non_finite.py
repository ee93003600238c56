"""Warns of NaN and infinity in a run's outputs, unless the model itself gives them."""

from collections.abc import Mapping, Sequence

import numpy as np

from armplan_compiler.bundle.manifest import Bundle
from armplan_compiler.ir import reference
from armplan_compiler.ir.graph import Array
from armplan_compiler.pipeline import SourceModel

from ..listener import Listener
from ..text import counted


def has_non_finite(outputs: Mapping[str, Array]) -> bool:
    return not all(np.isfinite(array).all() for array in outputs.values())


def warn_of_non_finite(
    results: Sequence[Mapping[str, Array]],
    steps: Sequence[Mapping[str, Array]],
    source: SourceModel | Bundle,
    listener: Listener,
) -> None:
    """`results` holds the outputs of each of the steps. With a bundle there is no reference, so all are reported."""
    if not any(map(has_non_finite, results)):
        return
    found = [{name: ~np.isfinite(array) for name, array in outputs.items()} for outputs in results]
    if isinstance(source, Bundle):
        advice = "Give the model's file and this data to `sdk run` to learn whether the model itself gives them."
    else:
        listener.step("Running the reference on the host")
        references = reference.run_sequence(source.optimized.source, steps)
        for places, outputs, wanted in zip(found, results, references, strict=True):
            for name, expected in wanted.items():
                if expected.shape == outputs[name].shape:
                    places[name] &= (outputs[name] != expected) & ~(np.isnan(outputs[name]) & np.isnan(expected))
        advice = "The host's reference does not give them. " + (
            "Leave out --precision fp16."
            if source.options.half_precision
            else "Give this data to `sdk deploy`, whose check says where the fault lies."
        )
    totals = {name: sum(int(step[name].sum()) for step in found) for name in found[0]}
    if counts := [f"{counted(total, 'value')} of {name!r}" for name, total in totals.items() if total]:
        listener.warn(f"the results hold NaN or infinity, in {' and '.join(counts)}. {advice}")
