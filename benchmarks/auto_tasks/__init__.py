"""The tasks, the measurements and the report of benchmarks/via_point_auto.py."""
