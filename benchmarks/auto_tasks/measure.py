"""One seed of one case."""

import resource
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import viatorch
from auto_tasks.cases import Case
from viatorch.plants import Plant

TEST_SEED = 10**6  # every learner and seed meets the same test episodes


def measure(case: Case, seed: int) -> dict[str, Any]:
    """Call it in a fresh process, since `megabytes` is the process's peak."""
    result = (_sac if case.sac else _ours)(case, seed)
    return result | {"steps": case.steps, "megabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024}


def _ours(case: Case, seed: int) -> dict[str, Any]:
    env, keys = case.make(), {f"agent.{key}": value for key, value in case.keys.items()}
    checks = {} if isinstance(env, Plant) else {"checks": False}
    trained = viatorch.train(env, "via_point_auto", steps=case.steps, seed=seed, overrides=keys, **checks)
    agent, summary = trained.agent, trained.summary
    result = {"step_ms": 1000 * summary["cpu_seconds"] / case.steps, "pace": agent.learner.scales.pace}
    if isinstance(env, Plant):
        figures = "score", "solved", "first_success_steps", "action_change", "interval"
        return result | {name: summary[name] for name in figures} | {"recovers": _recovers(env, agent.controller())}
    control, alone = agent.controller(), agent.controller(search=False)
    result |= _test(env, control, control.reset, case.episodes, lambda: control._agent.planner.played == 1)
    actor = _test(env, alone, alone.reset, case.episodes, lambda: alone._agent.planner.played == 1)
    return result | {f"actor_{name}": actor[name] for name in ("score", "action_change", "decision_ms")}


def _sac(case: Case, seed: int) -> dict[str, Any]:
    from stable_baselines3 import SAC
    from stable_baselines3.common.logger import Logger

    model, started = SAC("MlpPolicy", case.make(), seed=seed, device="cpu"), time.process_time()
    model.set_logger(Logger(None, []))
    model.learn(case.steps)
    result = {"step_ms": 1000 * (time.process_time() - started) / case.steps}
    return result | _test(case.make(), lambda seen: model.predict(seen, deterministic=True)[0], list, case.episodes)


def _test(
    env: Any,
    control: Callable[..., Any],
    reset: Callable[[], Any],
    episodes: int,
    decided: Callable[[], bool] = lambda: True,
) -> dict[str, Any]:
    """Episodes without noise, in a plain loop. `first` is the start of the first, for the picture.

    An episode's change of the action counts the jump from rest to its first one.
    """
    total, changes, decisions, steps, first = 0.0, [], [], 0, None
    for episode in range(episodes):
        seen, over, actions, knots = env.reset(seed=TEST_SEED + episode)[0], False, [], []
        reset()
        while not over:
            started = time.thread_time()
            action = control(seen)
            spent = time.thread_time() - started
            if decided():
                decisions.append(spent)
                knots.append(len(actions) - 1)
            seen, reward, terminated, truncated, _ = env.step(action)
            total, over = total + float(reward), terminated or truncated
            actions.append(2 * action / (env.action_space.high - env.action_space.low))
        changes.append(np.sqrt(np.mean(np.diff(actions, axis=0, prepend=0) ** 2)))
        steps += len(actions)
        first = first or {"actions": np.round(actions, 4)[:, 0].tolist(), "knots": knots[1:]}
    return {
        "score": total / episodes,
        "action_change": float(np.mean(changes)),
        "interval": steps / len(decisions),
        "decision_ms": 1000 * float(np.percentile(decisions, 99)),
        "first": first,
    }


def _recovers(plant: Any, control: Any) -> bool:
    """After 8 s the pole is knocked over at 6 rad/s. Whether it falls, and is then up for the last 2 s of 12 more."""
    rng, goals, second = np.random.default_rng(0), [], round(1 / plant.dt)
    plant.reset(rng)
    for t in range(20 * second):
        plant.state[3] += 6.0 * (t == 8 * second)
        outcome = plant.compiled("step")(control(plant.state), rng)
        goals.append(outcome.goal)
        if outcome.terminated:
            return False
    return all(goals[-2 * second :]) and not all(goals[8 * second :])
