"""Agents: who decides what, and when."""

from viatorch.agents.agent import Agent, Controller

__all__ = ["Agent", "Controller"]
