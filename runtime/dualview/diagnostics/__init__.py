"""System checks, the self-test and timing, for `dv-doctor` and `dv-bench`."""
