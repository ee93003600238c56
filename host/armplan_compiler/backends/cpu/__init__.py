"""The CPU back end: NEON kernels on ARM cores, and portable C elsewhere."""
