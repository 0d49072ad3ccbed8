"""The minimum-jerk layer under autograd, torch.func, torch.compile and other devices."""

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close

from viatorch import MinimumJerk, optimize_timing
from viatorch.layers import spline

layer = MinimumJerk()


def inputs(count=4, batch=(2,), dtype=torch.float64):
    """Points, durations, times (some before the start and after the end) and the four end conditions."""
    generator = torch.Generator().manual_seed(count)
    points, ends = torch.randn(*batch, count, 2, generator=generator), torch.randn(4, *batch, 2, generator=generator)
    durations = torch.rand(*batch, count - 1, generator=generator) + 0.5
    t = (torch.tensor([-0.2, 0.1, 0.15, 0.8, 0.45, 1.2]) * durations.sum(-1, keepdim=True)).expand(*batch, 6)
    return [tensor.to(dtype).clone().requires_grad_() for tensor in (points, durations, t, *ends)]


def sample(points, durations, t, *ends):
    path = layer.plan(points, durations, *ends)
    return torch.stack([path(t, order) for order in range(4)])


def loss(points, durations, t, *ends):
    path = layer.plan(points, durations, *ends)
    return path(t).sin().sum() + path(t, 2).square().sum() / 100 + path.jerk_cost().log().sum()


def summaries(points, durations, limit, *ends):
    path = layer.plan(points, durations, *ends)
    retimed = path.within(limit, 2 * limit, 9 * limit)
    return torch.cat([path.jerk_cost().log()[None], *(path.peak(k) for k in range(4)), retimed(1.0)])


@pytest.mark.parametrize("count", [2, 6])
def test_samples_pass_gradcheck_to_second_order(count):
    assert gradcheck(sample, inputs(count, ()), check_batched_grad=True)
    assert gradcheck(sample, inputs(count), fast_mode=True, check_forward_ad=True)
    assert gradgradcheck(sample, inputs(count), fast_mode=True, check_fwd_over_rev=True, check_batched_grad=True)


@pytest.mark.parametrize(("count", "conditions"), [(2, 0), (4, 4)])
def test_cost_peaks_and_limits_pass_gradcheck_to_second_order(count, conditions):
    points, durations, _, *ends = inputs(count, ())
    ends = ends[:conditions]
    arguments = points, durations, torch.tensor([3.0, 4.0], dtype=torch.float64, requires_grad=True), *ends
    assert gradcheck(summaries, arguments, fast_mode=True, check_forward_ad=True)
    assert gradgradcheck(summaries, arguments, fast_mode=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_kernel_gradients_equal_those_of_the_definition(dtype):
    def stretched(points, durations, t, *ends):  # inputs that depend on one another, and broadcast
        return loss(points * durations[0, 0], durations[0], t[:, None] * durations.mean(), *ends)

    arguments = inputs(9, dtype=dtype)
    by_definition = torch.func.grad(stretched, tuple(range(7)))(*arguments)
    assert_close(torch.autograd.grad(stretched(*arguments), arguments), by_definition)
    assert_close(torch.autograd.grad(stretched(*arguments), arguments, create_graph=True), by_definition)


@pytest.mark.parametrize("order", range(4))
@pytest.mark.parametrize(
    ("batch", "dims", "dtype"), [((), 2, torch.float64), ((2, 3), 40, torch.float64), ((2,), 1, torch.float32)]
)
def test_the_layers_one_step_has_the_definitions_gradients(order, batch, dims, dtype):
    points, durations, t, *_ = inputs(5, batch, dtype)
    points = (points[..., :1] * torch.arange(1, dims + 1)).sin().detach().requires_grad_()
    for times in t, t.reshape(-1, 6)[0]:
        arguments = points, durations, times
        expected = torch.func.grad(lambda *each: layer(*each, order).square().sum(), (0, 1, 2))(*arguments)
        for again in False, True:
            values = layer(*arguments, order)
            assert len(values.grad_fn.next_functions) == 3 and values.grad_fn.next_functions[0][0].variable is points
            assert_close(torch.autograd.grad(values.square().sum(), arguments, create_graph=again), expected)


def test_the_layers_one_step_has_second_derivatives_and_survives_edits_of_its_arguments():
    arguments = inputs(4)[:3]
    assert gradcheck(layer, arguments, check_batched_grad=True)
    assert gradgradcheck(layer, arguments, fast_mode=True)
    expected, values = torch.autograd.grad(layer(*arguments).sum(), arguments), layer(*arguments)
    with torch.no_grad():
        for tensor in arguments:
            tensor.mul_(2)
    assert_close(torch.autograd.grad(values.sum(), arguments), expected)


def test_compile_takes_the_layer_itself_as_one_graph():
    compiled, arguments = torch.compile(layer, fullgraph=True, backend="aot_eager"), inputs(3)[:3]
    assert_close(*(torch.autograd.grad(f(*arguments).sum(), arguments) for f in (compiled, layer)))


def test_any_one_argument_alone_has_second_derivatives():
    arguments = [tensor.detach() for tensor in inputs()]
    for i, argument in enumerate(arguments):
        others = arguments[:i], arguments[i + 1 :]
        assert gradgradcheck(
            lambda x, others=others: loss(*others[0], x, *others[1]), argument.clone().requires_grad_(), fast_mode=True
        )


@pytest.mark.filterwarnings("error")
def test_vmap_equals_a_batch():
    points, durations, t, *ends = arguments = inputs()
    assert_close(torch.vmap(sample, out_dims=1)(*arguments), sample(*arguments))
    assert_close(torch.vmap(layer, (None, 1, None))(points[0], durations.T, t[0]), layer(points[0], durations, t[0]))
    path = layer.plan(points[0], durations[0])
    assert_close(torch.vmap(path)(t), path(t))
    assert_close(
        torch.vmap(summaries)(points, durations, ends[0] ** 2)[1], summaries(points[1], durations[1], ends[0][1] ** 2)
    )
    limits = torch.full_like(ends[0], 5)
    assert_close(
        torch.vmap(summaries)(points, durations, limits, *ends)[1],
        summaries(points[1], durations[1], limits[1], *(end[1] for end in ends)),
    )
    each = torch.vmap(torch.func.grad(loss, 1))(*arguments)
    assert_close(each, torch.autograd.grad(loss(*arguments), durations)[0])


def test_vmap_still_refuses_a_bad_duration():
    durations = torch.tensor([[1.0, 1.0], [-1.0, 1.0]])
    with pytest.raises(ValueError, match="segment 1 is not"):
        torch.vmap(lambda column: layer(torch.eye(3), column, 0.5), in_dims=1)(durations)


def test_jacobians_and_hessians_of_torch_func_equal_autograd():
    points, durations, t, *_ = inputs(batch=())
    for function in (lambda x: layer(points, x, t), lambda x: layer(points, durations, t) * x.sum()):
        expected = torch.autograd.functional.jacobian(function, durations)
        assert_close(torch.func.jacrev(function)(durations), expected)
        assert_close(torch.func.jacfwd(function)(durations), expected)
    expected = torch.autograd.functional.hessian(lambda x: loss(points, x, t), durations)
    assert_close(torch.func.hessian(loss, 1)(points, durations, t), expected)


def test_compile_takes_the_layer_as_one_graph_and_still_refuses_a_bad_duration():
    compiled, arguments = torch.compile(loss, fullgraph=True, backend="aot_eager"), inputs(3)
    value, expected = compiled(*arguments), loss(*arguments)
    assert_close(value, expected)
    assert_close(torch.autograd.grad(value, arguments), torch.autograd.grad(expected, arguments))
    with pytest.raises(RuntimeError, match="durations should be positive"):
        compiled(arguments[0], (-arguments[1]).detach().requires_grad_(), *arguments[2:])


def test_export_holds_only_torchs_own_operators_and_takes_any_batch():
    def arguments(batch):
        points, durations, t = (tensor.detach() for tensor in inputs(3, (batch,))[:3])
        return points, durations, t[0]

    batch = {0: torch.export.Dim("batch")}
    exported = torch.export.export(layer, arguments(4), dynamic_shapes=(batch, batch, None))
    assert "viatorch" not in str(exported.graph)
    for size in (1, 3, 6):
        assert_close(exported.module()(*arguments(size)), layer(*arguments(size)))


@pytest.mark.parametrize(("before", "after"), [(0, 1), (0, 5), (3, 0), (2, 12)])
def test_padding_by_an_end_keeps_the_gradient(before, after):
    def gradient(before, after, dtype):
        points = torch.tensor([[0, 0], [0.4, 0.5], [1, 0.2], [1.3, 0.9]], dtype=dtype, requires_grad=True)
        padded = points[[0] * before + [0, 1, 2, 3] + [3] * after]
        path = layer.plan(padded, optimize_timing(padded, 2.0))
        (path(torch.linspace(0, 2, 50)).square().mean() + path.jerk_cost().log()).backward()
        return points.grad.double()

    assert_close(gradient(before, after, torch.float32), gradient(0, 0, torch.float64), rtol=0.01, atol=1e-3)


def test_lists_of_tensors_keep_their_gradients():
    def listed(points, durations, t, velocity):
        path = layer.plan([points[0], [points[1, 0], 0.5], points[2]], [durations[0], 1], [velocity[0], 0])
        return path.within([9 + velocity[1], 9])([t[1], 0.1])

    assert gradcheck(listed, inputs(3, ())[:4], fast_mode=True)


def everything(points):
    path = layer.plan(points, optimize_timing(points, 2), [0.1, 0.2]).within([3, 4])
    return path([0.1, 0.2]), path.jerk_cost(), path.peak(1), layer(points, [1, 2], 0.5)


@pytest.mark.parametrize("mode", [torch.inference_mode, lambda: torch.device("meta"), lambda: torch.autocast("cpu")])
def test_the_callers_modes_change_nothing(mode):
    points = inputs(3, dtype=torch.float32)[0]
    with mode():
        results = everything(points)
    assert_close(results, everything(points))


def test_autocast_takes_half_precision_as_float32():
    points = inputs(3, dtype=torch.bfloat16)[0]
    with torch.autocast("cpu"):
        results = everything(points)
    assert_close(results, everything(points.float()))
    assert torch.autograd.grad(results[1].sum(), points)[0].any()


def test_the_definition_makes_no_tensor_off_its_device():
    points, durations, t, *ends = (tensor.to("meta") for tensor in inputs(6))
    coefficients = spline.solve(points, durations, torch.stack(ends, -2), [0, 1, 4, 11])
    values = spline.evaluate(coefficients, points[..., 0], t, 1, 0.0, t.dtype)
    assert values.is_meta and spline.jerk_terms(coefficients, durations).is_meta
    assert spline.bounds(coefficients, durations, 1, *spline.locate_bounds(coefficients, durations, 1)).is_meta


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_cuda_equals_the_cpu(dtype):
    def results(points, durations, t, *ends):
        retimed = layer.plan(points, durations, *ends).within(9.0, [20.0, 30.0])
        gradients = torch.autograd.grad(loss(points, durations, t, *ends), (points, durations, t, *ends))
        return sample(points, durations, t, *ends), retimed([0.5]), retimed.peak(0), *gradients

    arguments = inputs(9, dtype=dtype)
    on_gpu = results(*(tensor.cuda() for tensor in arguments))
    assert all(tensor.is_cuda for tensor in on_gpu)
    assert_close(on_gpu, results(*arguments), check_device=False, rtol=1e-4, atol=1e-4)
