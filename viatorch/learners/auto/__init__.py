"""The parts of `via_point_auto`, which is told nothing of its plant."""
