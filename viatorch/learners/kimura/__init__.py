"""The critic and the local linear controllers of Kimura & Kobayashi 1999."""
