"""The OpenCL back end. It adds kernels and a placement to the CPU's planner, and shares all else."""
