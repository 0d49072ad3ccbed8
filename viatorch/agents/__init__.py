"""Agents: who decides what, and when."""

from viatorch.agents.agent import Agent
from viatorch.agents.controller import Controller

__all__ = ["Agent", "Controller"]
