"""Warns of NaN and infinity in a run's outputs, unless the model itself gives them."""

from collections.abc import Mapping

import numpy as np

from armplan_compiler.bundle.manifest import Bundle
from armplan_compiler.ir import reference
from armplan_compiler.ir.graph import Array
from armplan_compiler.pipeline import SourceModel

from ..listener import Listener
from ..text import counted


def warn_of_non_finite(
    outputs: Mapping[str, Array], inputs: Mapping[str, Array], source: SourceModel | Bundle, listener: Listener
) -> None:
    found = {name: ~np.isfinite(array) for name, array in outputs.items()}
    if not any(places.any() for places in found.values()):
        return
    if isinstance(source, Bundle):
        advice = "Run the model's file on this data to learn whether the model itself gives them."
    else:
        listener.step("Running the reference on the host")
        for name, expected in reference.run(source.optimized.source, inputs).items():
            found[name] &= (outputs[name] != expected) & ~(np.isnan(outputs[name]) & np.isnan(expected))
        advice = "The host's reference does not give them. " + (
            "Leave out --precision fp16."
            if source.options.half_precision
            else "Give this data to `sdk deploy`, whose check says where the fault lies."
        )
    if counts := [
        f"{counted(int(places.sum()), 'value')} of {name!r}" for name, places in found.items() if places.any()
    ]:
        listener.warn(f"the results hold NaN or infinity, in {' and '.join(counts)}. {advice}")
