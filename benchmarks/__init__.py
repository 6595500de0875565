"""Times shardrec beside its peers, on Linux. `python -m benchmarks --help` says how."""
