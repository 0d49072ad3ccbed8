"""The parts of benchmarks/sb3.py."""
