"""The training loop, validation, logging and the resume state."""
