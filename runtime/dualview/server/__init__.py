"""The HTTP server of `dv-serve` and `dv-run --serve`, and the services behind it."""
