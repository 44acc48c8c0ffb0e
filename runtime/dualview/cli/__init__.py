"""The command-line programs of the runtime."""
