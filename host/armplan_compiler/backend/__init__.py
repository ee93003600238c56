"""From a simplified graph to a plan: kernels, storage, stages, and their C."""
