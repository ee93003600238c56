"""A board over its serial console: find a shell, install a receiver with it, then talk to the receiver in frames."""
