"""From the state dicts of format 1 to today's. Each module migrates its own part as it is loaded."""

from typing import Any

import torch

# By class: each buffer that has another name now, or that packed several numbers, which have these names.
_RENAMED = {
    "Agent": {"notes": ["notes_count", "notes_td", "notes_noise"]},
    "ActorCriticAgent": {"follows": ["just_updated"], "sums": ["start_value", "earned.total", "earned.discount"]},
    "FixedIntervalAgent": {"remaining": ["clock.remaining"]},
    "BoxAgent": {"remaining": ["clock.remaining"], "box": ["box", "decided_in"]},
    "QLearningAgent": {"sums": ["earned.total", "earned.discount"]},
    "FastKimuraAgent": {"remaining": ["clock.remaining"]},
    "ModelBasedAgent": {"counts": ["samples", "over", "trials", "search_seed"]},
    "Planner": {"clock": ["played", "length"]},
    "BoxCritic": {"event": ["samples", "series", "earned"]},
    "LocalLinearGaussian": {"lazy": ["decay", "credit"]},
    "BoxActorCritic": {"bounds": ["least_value", "greatest_value"]},
    "ReplayMemory": {"counts": ["stored", "drawn"]},
}


def migrate(module: Any, state: dict[str, Any], prefix: str) -> None:
    """Rewrite `state` in place. One of today's format stays as it is."""
    classes = [cls.__name__ for cls in type(module).__mro__ if getattr(cls, "is_builtin", False)]
    if "ReplayActorCritic" in classes and prefix + "memory.counts" in state:
        _migrate_replay(module, state, prefix, "BoxActorCritic" in classes)
    if "LocalLinearGaussian" in classes and prefix + "lazy" in state:
        state[prefix + "gains"] = state[prefix + "gains"].reshape(module.out_features, -1)
    if "AGSBF" in classes and prefix + "targets" not in state and prefix + "size" in state:
        used = state[prefix + "weight"].detach()[:, : int(state[prefix + "size"])]  # each began as a target
        mean = used.sum(1) / (count := max(used.shape[1], 1))
        variance = (used - mean[:, None]).square().sum(1) / count
        state[prefix + "targets"] = torch.stack([torch.full_like(mean, used.shape[1]), mean, variance], 1)
    for old, names in (item for cls in classes for item in _RENAMED.get(cls, {}).items()):
        if prefix + old in state and state[prefix + old].shape == (len(names),):
            state.update(zip((prefix + name for name in names), state.pop(prefix + old), strict=True))
    for name in module._scalars:
        if prefix + name in state and state[prefix + name].shape == (1,):
            state[prefix + name] = state[prefix + name][0]


def _migrate_replay(module: Any, state: dict[str, Any], prefix: str, on_boxes: bool) -> None:
    """The decision under way kept its sums in the memory. Fixed limits, on values or on actions, were not stored."""
    memory = prefix + "memory."
    head = int(state[memory + "counts"][0]) % len(state[memory + "rewards"])
    state[prefix + "earned.total"] = state[memory + "rewards"][head]
    state[prefix + "earned.discount"] = state[memory + "discounts"][head]
    if on_boxes:
        state[memory + "lows"], state[memory + "highs"] = state[memory + "lows"] - 1, state[memory + "highs"] + 1
    else:
        state.update({prefix + name: module._buffers[name].clone() for name in ("least_value", "greatest_value")})
