"""What holds for every rule that we ship: its arguments are checked, and autograd hears of its writes."""

import copy
import inspect
import math

import numpy as np
import pytest
import torch
from support import AGENTS, QUICK, assert_identical

import viatorch
from viatorch import Compilable, Outcome, Planner
from viatorch.envs.segment import SegmentPlanner
from viatorch.experiment.config import settings_for
from viatorch.experiment.training import make_runs
from viatorch.jit.border import declared
from viatorch.jit.view import RULES

# Numbers that no rule uses as an index without a check of its own, and the loop's own record of an episode.
HARMLESS = {"first", "count", "steps", "trials", "last", "tape"}


def trained(name, steps=40):
    (run,) = make_runs(settings_for(name, "num_runs=1", "engine=eager", *QUICK.get(name, ())), None)
    while run.loop.train_until(steps, 9, run.rng):
        run.agent.upkeep()
    return run.loop


@pytest.fixture(scope="module")
def modules():
    """One of each class, part of the way through a decision."""
    loops = [trained(name) for name in ("via_point", "fixed_interval", "kimura", "q_learning", "via_point_smooth")]
    loops += [trained("via_point_fast", 14), trained("kimura_fast", 5)]
    extra = viatorch.AGSBF(2, 3, radius=1.0).double(), SegmentPlanner(2, 1.0, "position", 1.0, 5.0, True)
    extra[1].begin(3.0)
    return {type(m): m for root in (*loops, *extra) for m in root.modules() if isinstance(m, Compilable)}.values()


def public_rules(module):
    return [(name, source) for name, source in RULES[module._key].items() if not name.startswith("_")]


def good_arguments(module, source):
    """A valid call, from the rule's declarations."""
    declarations, values = {a.name: a for a in declared(type(module), source)}, {}
    for name, parameter in list(inspect.signature(source).parameters.items())[1:]:
        if (argument := declarations.get(name)) and argument.kind is torch.Tensor:
            shape = [1 if size[0] == "*" else eval(f"module.{size}", {"module": module}) for size in argument.sizes]
            values[name] = torch.full(shape, 0.25, dtype=torch.float64)
        else:
            kind = argument.kind if argument else parameter.annotation
            plain = {float: 0.5, int: 0, bool: False, Outcome: Outcome(1.0)}
            values[name] = np.random.default_rng(0) if name in ("rng", "noise") and kind is not float else plain[kind]
    return values


def test_every_tensor_and_index_is_declared(modules):
    for module in modules:
        for name, source in public_rules(module):
            known = {argument.name for argument in declared(type(module), source)} | HARMLESS
            for argument, kind in source.__annotations__.items():
                assert kind not in (torch.Tensor, int) or argument in known | {"return"}, (module, name, argument)


def bad_values(argument, good):
    if argument.kind is torch.Tensor:
        fixed = argument.sizes[-1][0] != "*"
        yield from (good[..., 1:], torch.cat([good, good], -1)) if fixed else ()
        yield good[None]
        yield good.long() if argument.is_output else good * math.nan
    elif argument.kind is int:
        yield from (-1, 10**9)
    else:
        yield from (Outcome(bad) if argument.kind is Outcome else bad for bad in (math.nan, math.inf))


def test_a_bad_size_index_or_number_is_refused_by_both_engines_and_changes_nothing(modules):
    refused = 0
    for module in modules:
        before = copy.deepcopy(module.state_dict())
        for name, source in public_rules(module):
            for argument in declared(type(module), source):
                good = good_arguments(module, source)
                for bad in bad_values(argument, good[argument.name]):
                    for call in getattr(module, name), module.compiled(name):
                        with pytest.raises(ValueError, match=f"^({argument.name}|reward) "):
                            call(*(good | {argument.name: bad}).values())
                        refused += 1
        assert_identical(module.state_dict(), before)
    assert refused > 500


def test_autograd_is_told_of_every_tensor_that_a_rule_changes(modules):
    """Eager torch shows which those are."""
    heard = 0
    for module in modules:
        for name, source in public_rules(module):
            if name != "record":
                twin = copy.deepcopy(module)
                tensors = dict(twin.named_parameters()) | dict(twin.named_buffers())
                before, told = {key: t._version for key, t in tensors.items()}, twin.compiled(name).binding.written
                if name == "finish":
                    twin.collect(1.0)
                getattr(twin, name)(*good_arguments(twin, source).values())
                changed = [key for key, tensor in tensors.items() if tensor._version != before[key]]
                assert [key for key in changed if not any(tensors[key] is tensor for tensor in told)] == [], name
                heard += len(changed)
    assert heard > 200


def test_a_compiled_update_breaks_a_graph_that_needs_the_old_weights_and_reading_does_not():
    net, x = viatorch.AGSBF(2, radius=0.3, dtype=torch.float64), torch.ones(2, dtype=torch.float64)
    net.update(x, 2.0)
    penalty = (net.weight.square() * net.radius[0]).sum()
    net.compiled("evaluate")(x, x.new_zeros(1))
    penalty.backward(retain_graph=True)
    net.update(x, 3.0)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        penalty.backward()


@pytest.mark.parametrize("agent", AGENTS)
def test_a_nan_reward_is_refused_by_every_agent(agent):
    loop = trained(agent, 3)
    before = copy.deepcopy(loop.agent.state_dict())
    with pytest.raises(ValueError, match="reward"):
        loop.agent.learn(loop.plant.state, Outcome(math.nan), True)
    assert_identical(loop.agent.state_dict(), before)


def test_stored_sizes_and_indices_that_do_not_fit_are_refused(modules):
    harmless = {"played", "length", "remaining", "updates", "trials", "stored", "drawn", "search_seed"}  # counters
    tried = 0
    for module in (module for module in modules if isinstance(module, viatorch.Agent)):
        for key, tensor in module.state_dict().items():
            spoilt = [torch.cat([tensor.flatten()] * 5)]
            if tensor.dtype == torch.long and key.rpartition(".")[2] not in harmless:
                spoilt += [torch.full_like(tensor, -1), torch.full_like(tensor, 10**6)]
            for value in spoilt:
                with pytest.raises((RuntimeError, ValueError)):
                    copy.deepcopy(module).load_state_dict(module.state_dict() | {key: value})
                tried += 1
    assert tried > 150


def test_a_buffer_replaced_by_one_of_another_shape_is_refused():
    planner = Planner(3, dt=0.01)
    planner.curve = planner.curve[:1].clone()
    with pytest.raises(ValueError, match="curve has shape"):
        planner.compiled("advance")(np.zeros(3))


@pytest.mark.parametrize(("drives", "held"), [("position", 0.2), ("velocity", 0), ("acceleration", 0)])
def test_a_planner_holds_still_after_it_arrives(drives, held):
    planner, action = Planner(1, dt=0.01, drives=drives), torch.zeros(1, dtype=torch.float64)
    planner.plan(torch.tensor([1.0, 0.2]), torch.tensor([1.0, 0.2]))
    for sample in range(60):
        planner.advance(action)
        assert sample < 20 or (action.item() == pytest.approx(held, abs=1e-7) and planner.arrived())
    with pytest.raises(ValueError, match="tentative"):
        planner.plan(torch.tensor([1.0, 0.2]), torch.tensor([1.0, 0.0]))
