"""A board over its serial console: find a shell, plant a receiver with it, then talk to the receiver in frames."""
