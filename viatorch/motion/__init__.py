"""Movements made of via-points: planning them on line, fitting them to a recording, timing them."""
