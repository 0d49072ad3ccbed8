"""Differentiable layers: AGSBF, MinimumJerk and the box grid."""
