import math

import numpy as np
import pytest
import torch
from torch import nn

from viatorch import Compilable, CompileError, rule
from viatorch.jit import clip, wrap


class Counter(Compilable):
    step = 1

    def __init__(self):
        super().__init__()
        self.total = nn.Buffer(torch.zeros(2, dtype=torch.float64))
        self.gain = 2.0

    @rule
    def add(self, x, times=1):
        self.total.add_(x, alpha=self.gain * self.step * times)
        return float(torch.dot(self.total, x))


class Pair(Compilable):
    def __init__(self, first):
        super().__init__()
        self.first, self.add = first, 3  # a field with the name of another class's rule

    @rule
    def run(self, x, rng):
        self.first.add(x)
        self.first.total.mul_(2 * rng.random())
        return self.first.add(x, times=self.add)


X = torch.tensor([1.0, 2.0], dtype=torch.float64)


def test_a_compiled_rule_does_what_the_eager_one_does_on_the_modules_memory():
    eager, compiled = Pair(Counter()), Pair(Counter())
    expected = 5 * (4 * np.random.default_rng(0).random() + 6)
    assert eager.run(X, np.random.default_rng(0)) == pytest.approx(expected)
    assert compiled.compiled("run")(X, np.random.default_rng(0)) == pytest.approx(expected)
    torch.testing.assert_close(compiled.state_dict(), eager.state_dict())


def test_a_compiled_rule_follows_every_change_to_its_module():
    counter = Counter()
    add = counter.compiled("add")
    assert add(X) == 10
    counter.gain = 1.0
    assert add(X) == 15
    counter.total = torch.zeros(2, dtype=torch.float64)
    assert add(X) == 5
    counter.float()
    assert add(X) == 10
    assert counter.total.tolist() == [2, 4]


def test_a_redefined_class_gets_its_own_code():
    for value in 1.0, 2.0:

        class Constant(Compilable):
            @rule
            def get(self):
                return value  # noqa: B023

        assert Constant().compiled("get")() == value


def test_what_cannot_compile_says_what_to_do():
    class Faulty(Counter):
        @rule
        def assign(self):
            self.gain = 3.0

        @rule
        def inherit(self):
            return super().add(self.total)

    for name in "assign", "inherit":
        with pytest.raises(CompileError, match=f"Faulty.{name} does not compile.*engine=eager"):
            Faulty().compiled(name)()
    with pytest.raises(AttributeError, match="forward is not a @rule"):
        Faulty().compiled("forward")


def test_clip_keeps_nan_and_wrap_is_half_open():
    assert math.isnan(clip(math.nan, 0, 1))
    assert [wrap(angle, 4.0) for angle in (-2.0, 2.0, 1.5, 7.0, -6.5)] == [-2, -2, 1.5, -1, 1.5]
