"""Agents: who decides what, and when."""
