import copy
import math
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.special import softmax
from torch import nn
from torch.nn.utils import prune

from viatorch import AGSBF, BoxGrid, UnitLimitError
from viatorch.layers import agsbf

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))]


def grown(units, features=2, outputs=1, dtype=torch.float64, **options):
    """A network with exactly this many units, a radius or more apart on a line."""
    net = AGSBF(features, outputs, radius=1.0, dtype=dtype, **options)
    x = torch.arange(units, dtype=dtype)[:, None].expand(-1, features) * 1.5
    net.update(x, (torch.arange(units * outputs, dtype=dtype).view(units, outputs) % 7) + 1)
    assert net.num_units == units
    return net


def squared_distances(x, centres, radius, period):
    offset = np.abs(x[..., None, :] - centres)
    for i, p in enumerate(period):
        offset[..., i] = np.minimum(offset[..., i] % p, -offset[..., i] % p) if p else offset[..., i]
    return ((offset / radius) ** 2).sum(-1)


def learn_plainly(xs, targets, radius, period):
    """Section 3.1.1 in NumPy."""
    centres, weights = xs[:1], targets[:1]
    for x, target in zip(xs[1:], targets[1:], strict=True):
        distance = squared_distances(x, centres, radius, period)
        basis = softmax(-distance / 2)
        error = target - basis @ weights
        if np.abs(error).max() > 0.01 and np.exp(-distance / 2).max() < 0.6:
            centres, weights = np.vstack([centres, x]), np.vstack([weights, target])
        else:
            weights = weights + 0.3 * np.outer(basis, error)
    return centres, weights


def test_two_units_by_hand():
    net = AGSBF(1, radius=1.0, dtype=torch.float64)
    net.update([[0.0], [2.0]], [1.0, 3.0])
    near = 1 / (1 + math.exp(-1))  # at 0.5 the exponents are -1/8 and -9/8
    x = torch.tensor([0.5], dtype=torch.float64)
    assert net.basis(x).tolist() == pytest.approx([near, 1 - near])
    assert net(x).item() == pytest.approx(3 - 2 * near)
    net.update(x, 2.0)
    step = 0.3 * (2 - (3 - 2 * near))
    assert net.weight[0, :2].tolist() == pytest.approx([1 + step * near, 3 + step * (1 - near)])


def test_a_unit_needs_both_a_gap_and_an_error():
    net = AGSBF(1, radius=1.0, e_max=0.01)
    net.update([0.0], 1.0)
    net.update([5.0], 1.005)
    net.update([1.0], 9.0)  # exp(-1/2) = 0.607 is above a_min
    assert net.num_units == 1
    net.update([1.02], 9.0)
    assert net.num_units == 2


@pytest.mark.parametrize("seed", range(4))
def test_update_and_forward_match_plain_numpy(seed, monkeypatch):
    monkeypatch.setattr(agsbf, "WORTH_SORTING", 1000 if seed % 2 else 2**60)
    rng = np.random.default_rng(seed)
    features = seed + 1
    radius, period = rng.uniform(0.5, 1.5, features) * 0.02 * 3**seed, [3.0, 0, 5.0, 0][:features]
    xs = rng.uniform(-4, 4, (700, features))
    targets = np.stack([2 + np.sin(5 * xs.sum(1)), xs[:, 0]], 1)
    centres, weights = learn_plainly(xs, targets, radius, period)
    net = AGSBF(features, 2, radius=radius, e_max=0.01, period=period, negligible=1e-17, dtype=torch.float64)
    net.update(xs, targets)
    assert net.num_units == len(centres) > 64
    np.testing.assert_allclose(net.centres[:, : len(centres)].T, centres)
    np.testing.assert_allclose(net.weight.detach()[:, : len(centres)].T, weights, atol=1e-9)
    queries = rng.normal(0, 5, (3, 400, features))
    expected = softmax(-squared_distances(queries, centres, radius, period) / 2, -1) @ weights
    in_torch = torch.vmap(net)(torch.tensor(queries)).detach()  # no kernel can stand in under vmap
    np.testing.assert_allclose(in_torch, expected, atol=1e-9)
    net.sort_units()
    with torch.no_grad():
        np.testing.assert_allclose(net(torch.tensor(queries)), expected, atol=1e-9)


def test_skipping_negligible_units_stays_within_1e_6_near_and_far():
    rng = np.random.default_rng(0)
    net = AGSBF(4, radius=0.25, period=[2, 0, 0, 0], negligible=1e-8, dtype=torch.float64)
    xs = rng.uniform(-1, 1, (20_000, 4))
    net.update(xs, np.sin(3 * xs[:, 1]) * 5)
    net.sort_units()
    queries = torch.tensor(rng.normal(size=(300, 4)) * np.geomspace(0.3, 300, 300)[:, None])
    evaluate = net.compiled("evaluate")
    assert net.num_units > 2000
    np.testing.assert_allclose([evaluate(x, np.zeros(1)) for x in queries], net(queries).detach(), atol=1e-6, rtol=0)
    assert max(net.index.live) < net.num_units / 16 / 4  # the far ones really were skipped


def test_the_eager_rule_matches_the_compiled_one():
    x = torch.rand(300, 2, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    compiled, eager = (AGSBF(2, radius=0.05, period=[1, None], dtype=torch.float64) for _ in range(2))
    compiled.update(x, x[:, :1] + 1)
    for row in x:
        eager.learn(row, row[:1] + 1, 0.3)
    assert eager.num_units > 64
    torch.testing.assert_close(eager.state_dict(), compiled.state_dict(), atol=1e-11, rtol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("device", DEVICES)
def test_far_from_every_centre_it_gives_the_nearest_weight(dtype, device):
    net = grown(3, dtype=dtype).to(device)
    x = torch.tensor([[-100.0, -100], [103, 103]], dtype=dtype, device=device)
    assert net(x).flatten().tolist() == [1, 3]
    assert net(x * 1e30).isfinite().all()
    net.update(x[0], x.new_tensor(1.001))
    assert net.weight[0, :3].tolist() == pytest.approx([1.0003, 2, 3])
    assert net.weight.device.type == device


def test_an_empty_network_gives_zero_and_empty_batches_work():
    net = AGSBF(3, 2, radius=1.0)
    assert net(torch.ones(5, 3)).tolist() == [[0, 0]] * 5
    with torch.no_grad():
        assert not net(torch.ones(5000, 3)).any()
    assert net.basis(torch.ones(5, 3)).shape == (5, 0)
    net.update(torch.ones(0, 3), torch.ones(0, 2))
    assert net(torch.ones(0, 3)).shape == (0, 2)


def test_gradients_to_second_order_also_at_a_centre():
    net = grown(4, outputs=2, period=[7.0, None])
    x = torch.tensor([[1.5, 1.5], [6.9, 0.2]], dtype=torch.float64, requires_grad=True)

    def function(x, weight):
        return torch.func.functional_call(net, {"weight": weight}, (x,))

    inputs = x, net.weight.detach().clone().requires_grad_()
    assert torch.autograd.gradcheck(function, inputs, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(function, inputs)
    torch.testing.assert_close(torch.func.jacrev(net)(x), torch.autograd.functional.jacobian(net, x))


def test_the_gradient_in_the_weights_is_the_basis_whether_or_not_that_is_kept():
    net = grown(40, outputs=2)
    for rows in 5, 9000:
        x, grad = (torch.rand(rows, 2, dtype=torch.float64) * 60 for _ in range(2))
        (found,) = torch.autograd.grad(net(x), net.weight, grad)
        torch.testing.assert_close(found[:, :40], grad.T @ torch.vmap(net.basis)(x))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_samples_teach_the_same_one_at_a_time_in_any_form(dtype):
    x = torch.rand(2, 200, dtype=dtype, generator=torch.Generator().manual_seed(0)).T
    nets = [AGSBF(2, radius=0.02, dtype=dtype) for _ in range(4)]
    nets[0].update(x, x[:, :1])
    for net, form in zip(nets[1:], (torch.Tensor.detach, torch.Tensor.numpy, torch.Tensor.tolist), strict=True):
        for row in x:
            net.update(form(row), form(row[:1]))
        torch.testing.assert_close(net.state_dict(), nets[0].state_dict(), atol=0, rtol=0)
    with pytest.raises(ValueError, match="lr should be between"):
        nets[0].update(x[0], x[0, :1], lr=3)
    assert nets[0].num_units > 64


def test_an_update_between_forward_and_backward_does_not_change_the_gradient():
    net, x = grown(3), torch.tensor([1.0, 1.0], dtype=torch.float64, requires_grad=True)
    (expected,) = torch.autograd.grad(net(x).sum(), x)
    y = net(x).sum()
    net.update([[1.4, 1.4], [1.0, 3.0]], [50.0, -9.0])
    torch.testing.assert_close(torch.autograd.grad(y, x)[0], expected)


@pytest.mark.parametrize("units_before", [0, 5, 300])
def test_a_state_dict_loads_into_a_network_of_any_size(units_before):
    source, x = grown(37), torch.rand(9, 2, dtype=torch.float64) * 50
    model = nn.Sequential(grown(units_before))
    model.load_state_dict(nn.Sequential(source).state_dict())
    assert torch.equal(model(x), source(x))
    for net in model[0], source:
        net.update(x, x[:, 0])
    assert torch.equal(model(x), source(x))


def test_a_state_dict_of_another_shape_is_refused_and_nothing_is_lost():
    net = grown(100)
    before = copy.deepcopy(net.state_dict())
    with pytest.raises(RuntimeError, match="centres has shape"):
        net.load_state_dict(grown(3, features=3).state_dict())
    torch.testing.assert_close(net.state_dict(), before)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda net: pickle.loads(pickle.dumps(net))])
def test_a_copy_learns_on_its_own_memory(clone):
    net = grown(3)
    twin = clone(net)
    twin.update([50.0, 50.0], 9.0)
    assert (net.num_units, twin.num_units) == (3, 4)


def test_it_follows_a_change_of_dtype_and_of_the_parameters_memory():
    net = grown(3).float()
    net.update(torch.tensor([50.0, 50.0]), 9.0)
    assert net(torch.tensor([50.0, 50.0])).tolist() == [9.0]
    nn.utils.vector_to_parameters(torch.ones(net.weight.numel()), net.parameters())
    net.update(torch.tensor([50.0, 50.0]), 2.0)
    assert net.weight[0, 3].item() == pytest.approx(1.3)


@pytest.mark.parametrize("through", [torch.Tensor.detach, lambda tensor: tensor.data])
def test_it_follows_a_copy_of_another_networks_buffers(through):
    source, target, x = grown(9), grown(3), torch.full((2,), 11.0, dtype=torch.float64)
    for theirs, mine in zip(source.state_dict().values(), target.state_dict().values(), strict=True):
        through(mine).copy_(theirs)
    assert torch.equal(target(x), source(x))
    through(target.radius).mul_(2)
    torch.testing.assert_close(target(x), torch.vmap(target)(x[None])[0])


def test_torch_compile_needs_no_graph_break_and_follows_growth():
    net, x = grown(3), torch.full((2, 2), 200.0, dtype=torch.float64)
    model = torch.compile(nn.Sequential(net, nn.Tanh()), fullgraph=True, backend="aot_eager")
    for step in range(12):  # more shapes than torch would compile for
        torch.testing.assert_close(model(x), net(x).tanh())
        torch.testing.assert_close(*(torch.autograd.grad(y.sum(), net.weight) for y in (model(x), net(x).tanh())))
        net.reserve(net.capacity - net.num_units + 1)
        net.update(x[0] + 9 * step, 0.1 * step)


@pytest.mark.parametrize("optimiser", [torch.optim.Adam, torch.optim.RMSprop, torch.optim.Adagrad])
@pytest.mark.parametrize("set_to_none", [True, False])
def test_it_grows_while_an_optimiser_holds_its_parameters(optimiser, set_to_none):
    net = AGSBF(1, radius=0.1)
    optimiser = optimiser(net.parameters(), lr=0.01)
    for step in range(12):
        x = torch.arange(20.0)[:, None] + 20 * step
        net.update(x, torch.full((20,), 1.0 + step) + x[:, 0] % 2)
        before = net(x).detach()
        optimiser.zero_grad(set_to_none)
        loss = net(x).square().mean()  # kept alive across the next growth
        loss.backward()
        optimiser.step()
        assert (net(x) < before).all()
    assert net.num_units > 200


def test_a_copy_of_a_network_and_its_optimiser_goes_on_after_growth():
    net, x = grown(3), torch.arange(200.0, dtype=torch.float64).view(100, 2)
    optimiser = torch.optim.Adam(net.parameters())
    net(x).sum().backward()
    optimiser.step()
    net.update(x, x[:, 0])
    net, optimiser = copy.deepcopy((net, optimiser))
    before = net(x)
    before.sum().backward()
    optimiser.step()
    assert (net(x) < before).all()


def test_growth_in_inference_mode_leaves_it_trainable():
    with torch.inference_mode():
        x = torch.arange(100.0)[:, None]
    net = AGSBF(1, radius=0.1)
    with torch.inference_mode():
        net.update(x, x + 1)
    net(x.clone()).sum().backward()
    assert net.weight.grad[0, 99] == 1


def test_the_limit_on_units_is_a_clear_error():
    net = AGSBF(1, radius=0.1, max_units=70)
    with pytest.raises(UnitLimitError, match="max_units=70"):
        net.update(torch.arange(100.0)[:, None], torch.arange(100.0) + 1)
    assert net.num_units == 70


@pytest.mark.parametrize(
    ("x", "target", "message"),
    [
        ([[9.0, 9.0], [math.nan, 0.0]], [1.0, 1.0], r"x is not finite at index \[1, 0\]"),
        ([[9.0, 9.0], [0.0, 0.0]], [1.0, math.inf], "target is not finite"),
        ([9.0, 9.0, 9.0], 1.0, "x should have shape"),
        ([[9.0, 9.0]], [1.0, 2.0], "target should have shape"),
        (torch.ones(2), 1.0, "x is torch.float32"),
        ([9.0, 9.0], torch.ones(1), "target is torch.float32"),
        (np.array([9.0, math.nan]), np.ones(1), r"x is not finite at index \[1\]"),
        (torch.ones(2).double(), torch.ones(1).double() / 0, "target is not finite"),
        (np.ones(1), np.ones(2), "x should have shape"),
        (torch.ones(2), np.ones(1), "x is torch.float32"),
    ],
)
def test_a_bad_sample_is_named_and_changes_nothing(x, target, message):
    net = grown(3)
    before = copy.deepcopy(net.state_dict())
    with pytest.raises(ValueError, match=message):
        net.update(x, target)
    torch.testing.assert_close(net.state_dict(), before, atol=0, rtol=0)


@pytest.mark.parametrize(
    "option", [{"radius": 0}, {"radius": [1, 2, 3]}, {"radius": math.nan}, {"a_min": 1}, {"period": -1}, {"e_max": -1}]
)
def test_a_bad_option_is_named(option):
    with pytest.raises(ValueError, match=f"^{next(iter(option))} should"):
        AGSBF(2, **{"radius": 1.0} | option)


@pytest.mark.parametrize("edit", [lambda c: c.data[:, 1:].add_(1), lambda c: c.numpy()[1].fill(2), torch.Tensor.neg_])
def test_outputs_and_rules_follow_any_edit_of_the_centres(edit):
    net, twin, x = grown(9), grown(1), torch.tensor([2.0, 2.5], dtype=torch.float64)
    net(x), net.is_novel(x), net.compiled("is_novel")(x)
    edit(net.centres)
    twin.load_state_dict(net.state_dict())
    assert torch.equal(net(x), twin(x)) and not torch.equal(net(x), grown(9)(x))
    for evaluate in net.evaluate, net.compiled("evaluate"):
        assert evaluate(x, x.new_zeros(1)).item() == pytest.approx(twin(x).item())


def test_a_state_dict_stays_whole_through_growth():
    net, x = grown(60), torch.rand(5, 2, dtype=torch.float64) * 200
    state = net.state_dict()
    net.update(torch.arange(100.0, 300.0, dtype=torch.float64).view(100, 2), torch.arange(100.0).double())
    (twin := grown(1)).load_state_dict(state)
    assert twin.num_units == 64 and twin(x).isfinite().all()


@pytest.mark.parametrize(("centres", "weight", "size"), [(100, 100, 100), (128, 64, 9), (64, 16, 9), (64, 64, 65)])
def test_tensors_set_by_hand_that_do_not_fit_are_refused(centres, weight, size):
    net, x = grown(3), torch.ones(2, dtype=torch.float64)
    net(x)
    net.centres = net.centres if centres == 64 else x.new_ones(2, centres)
    net.weight.data, net.size[0] = x.new_ones(1, weight), size
    for call in lambda: net(x), lambda: net.update(x, 1.0), lambda: net.compiled("is_novel")(x):
        with pytest.raises(ValueError, match="capacity|weight has shape"):
            call()


def test_threads_that_update_and_read_one_network_take_turns():
    net = AGSBF(2, radius=0.05, dtype=torch.float64)
    streams = torch.rand(2, 20, 300, 2, dtype=torch.float64, generator=torch.Generator().manual_seed(0)) * 6

    def miss(stream):
        return max(net.update(x, x[:, 0]) or (copy.deepcopy(net)(x)[:, 0] - x[:, 0]).abs().max().item() for x in stream)

    with ThreadPoolExecutor(2) as pool:
        assert max(pool.map(miss, streams)) < 0.5
    assert torch.pdist(net.centres[:, : net.num_units].T).min() > 0.05  # a lost or doubled unit would break this


@pytest.mark.parametrize(("scale", "offset"), [(1e-6, 0), (1e6, 0), (1, 1e6)])
def test_by_default_the_units_of_each_target_do_not_matter(scale, offset):
    x = torch.rand(3000, 1, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    y, (plain, scaled) = torch.cat([(6 * x).sin(), 0 * x + 0.1], 1), (AGSBF(1, 2, radius=0.02).double() for _ in "ab")
    units = y.new_tensor([scale, 1])
    plain.update(x, y)
    scaled.update(x, y * units + offset)
    assert 20 < plain.num_units == scaled.num_units
    torch.testing.assert_close((scaled(x) - offset) / units, plain(x), atol=1e-6, rtol=0)


def test_a_constant_target_needs_one_unit():
    net = AGSBF(1, radius=0.01, dtype=torch.float64)
    net.update(np.linspace(0, 1, 500)[:, None], np.full(500, 0.1))
    assert net.num_units == 1


def test_arrays_are_taken_everywhere_unless_float32_would_lose_what_matters():
    net, wide, x = AGSBF(1, radius=0.1), AGSBF(1, radius=0.1, dtype=torch.float64), np.linspace(0, 1, 50)[:, None]
    net.update(x, x)
    assert torch.equal(net(x), net(torch.tensor(x).float())) and torch.equal(net.basis(x), net.basis(x.tolist()))
    wide.update(x + 5e6, x + 5e6)
    np.testing.assert_allclose(wide(x + 5e6).detach() - 5e6, net(x).detach(), atol=1e-5)
    far, fresh = np.array([5e6 + 0.2]), AGSBF(1, radius=0.1)
    for call in (
        lambda: net(x + 5e6),
        lambda: net.update(x + 5e6, x),
        lambda: net.update(x, x + 5e6),
        lambda: [fresh.update(row, row + 5e6) for row in np.tile(x, (2, 1))],
        lambda: net.compiled("allocate")(far, far),
        lambda: net.load_state_dict(wide.state_dict()),
        lambda: BoxGrid(4, far, far + 1),
    ):
        with pytest.raises(ValueError, match="more digits.*dtype=torch.float64"):
            call()


@pytest.mark.parametrize("device", DEVICES)
def test_under_autocast_it_computes_in_float32(device):
    net, x = grown(9, dtype=torch.float32).to(device), torch.tensor([[2.0, 1.75]], device=device)
    with torch.autocast(device, dtype=torch.bfloat16):
        outputs = net(x.bfloat16()), torch.vmap(net)(x.bfloat16())
        net.update(x.bfloat16(), x[:, 0].bfloat16(), lr=0.0)
    for y in outputs:
        torch.testing.assert_close(y, net(x))


def test_it_is_made_loaded_and_grown_in_inference_mode():
    source, x = grown(70), torch.arange(200.0, 600.0, dtype=torch.float64).view(200, 2)
    with torch.inference_mode():
        (net := AGSBF(2, radius=1.0, dtype=torch.float64)).load_state_dict(source.state_dict())
        (twin := copy.deepcopy(source)).update(x, x[:, 0])
        net.update(x, x[:, 0])
        assert net.num_units > 128 and torch.equal(net(x), twin(x))


@pytest.mark.parametrize("default", ["meta", DEVICES[1]])
def test_a_network_on_the_cpu_ignores_another_default_device(default, monkeypatch):
    monkeypatch.setattr(agsbf, "WORTH_SORTING", 1)
    net, twin, x = grown(3), grown(3), torch.arange(400.0, dtype=torch.float64).view(200, 2)
    twin.update(x, x[:, 0])
    with torch.device(default):
        net.update(x, x[:, 0])
        net(x.numpy()).sum().backward()
    torch.testing.assert_close(net.state_dict(), twin.state_dict())


@pytest.mark.parametrize("device", [*DEVICES, "by way of a copy"])
def test_rows_before_the_limit_stay_learned_and_a_pending_backward_goes_on(device, monkeypatch):
    net = grown(3, max_units=9)
    if device == "by way of a copy":  # what a GPU does, on the CPU
        device, on_cpu = "cpu", AGSBF._update_rows
        monkeypatch.setattr(
            AGSBF, "_update_rows", lambda n, *job: (AGSBF._update_on_cpu if n is net else on_cpu)(n, *job)
        )
    x = torch.arange(40.0, dtype=torch.float64, device=device).view(20, 2)
    net.to(device)
    (expected,), y = torch.autograd.grad(net(x.requires_grad_()).sum(), x), net(x).sum()
    with pytest.raises(UnitLimitError):
        net.update(x + 50, x[:, 0] * 9)
    assert net.num_units == 9
    torch.testing.assert_close(torch.autograd.grad(y, x)[0], expected)


def _rank(rank, folder):
    """Each rank learns from data of its own."""
    torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    torch.manual_seed(rank)
    net = AGSBF(1, radius=0.1)
    net.reserve(200)
    shared, optimiser = nn.parallel.DistributedDataParallel(net), torch.optim.SGD(net.parameters(), lr=0.5)
    for span in 1, 5, 12:
        net.update(x := torch.rand(300, 1) * span, x.sin())
        optimiser.zero_grad()
        (shared(x) - x.cos()).square().mean().backward()
        optimiser.step()
    torch.save(net.state_dict(), folder / f"{rank}.pt")
    with pytest.raises(UnitLimitError, match=r"reserve\(units\) on every rank"):
        net.update(x * 99, torch.randn_like(x))


@pytest.mark.skipif(sys.platform != "linux", reason="it forks, and names the loopback device")
def test_under_ddp_the_ranks_stay_equal_and_outgrowing_the_reserve_is_refused(tmp_path):
    code = "import pathlib, sys, torch, test_agsbf as t; "
    code += "torch.multiprocessing.start_processes(t._rank, (pathlib.Path(sys.argv[1]),), 2, start_method='fork')"
    options = {"cwd": Path(__file__).parent, "env": os.environ | {"GLOO_SOCKET_IFNAME": "lo"}, "timeout": 200}
    subprocess.run([sys.executable, "-c", code, tmp_path], check=True, **options)
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    assert first["size"] > 64
    torch.testing.assert_close(first, second, atol=0, rtol=0)


def test_one_wild_target_does_not_stop_growth():
    net, x = AGSBF(1, radius=0.05, dtype=torch.float64), np.random.default_rng(0).uniform(0, 1, (3000, 1))
    net.update([9.0], 100.0)
    net.update(x, np.sin(6 * x))
    assert np.square(net(x).detach().numpy() - np.sin(6 * x)).mean() < 0.005


def test_sorting_moves_the_gradient_with_the_units_and_refuses_a_pending_one():
    net = AGSBF(1, radius=0.01, dtype=torch.float64)
    net.update(x := torch.rand(200, 1, dtype=torch.float64, generator=torch.Generator().manual_seed(0)), x)
    net(x).sum().backward()
    pending, order = net(x).sum(), net.sort_units()
    assert order.diff().min() < 0
    torch.testing.assert_close(net.weight.grad[0, : net.num_units], net.basis(x).sum(0))
    with pytest.raises(RuntimeError, match="sort_units"):
        pending.backward()


def test_a_pruned_network_answers_and_a_radius_of_zero_is_refused():
    net, x = grown(3), torch.tensor([9.0, 9.0], dtype=torch.float64)
    with pytest.raises(ValueError, match="radius should be above 0"):
        net.load_state_dict(net.state_dict() | {"radius": torch.zeros(2)})
    prune.custom_from_mask(net, "weight", net.weight < 3)
    assert net(x).item() == pytest.approx(0, abs=1e-6)
