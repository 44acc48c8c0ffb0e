"""The dual-view cascade, its decision rule, and the backends that run the networks."""
