import gc
import math
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Annotated

import numpy as np
import pytest
import torch
from torch import nn

import viatorch
from viatorch import Compilable, CompileError, Scalar, rule
from viatorch.jit import OUT, Constant, clip, flat, gather, unpack, wrap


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


class Everything(Compilable):
    def __init__(self):
        super().__init__()
        self.size, self.calls, self.total, self.odd = 2, Scalar(0), Scalar(0.5), Scalar(False)
        self.kept, self.matrix = nn.Buffer(X * 0), nn.Buffer(torch.arange(4.0).double().view(2, 2))
        self.order = Constant(torch.tensor([1, 0]), below=2)

    @rule
    def run(self, x: Annotated[torch.Tensor, "size"], out: Annotated[torch.Tensor, "size", OUT]):
        a, b = unpack(x)
        self.calls += 1
        self.total, self.odd = self.total * b + a, not self.odd
        gather(x, self.order, out).mul_(x).sub_(0.25).div_(x).add_(x, alpha=b).lerp_(x, 0.1)
        out.addcmul_(x, flat(self.matrix)[2:], value=-0.5).addmv_(self.matrix, x).clamp_(-9.0, 9.0)
        return self.kept.copy_(out)

    @rule
    def spill(self, x, i):
        self.kept.add_(x)
        self.kept[i] = x[0] = 7.0


@pytest.fixture(scope="module")
def everything():
    return Everything()


def test_scalars_and_vector_operations_do_what_torch_does():
    eager, compiled, outs = Everything(), Everything(), (X * math.nan, X * math.nan)
    np.testing.assert_allclose(compiled.compiled("run")(X, outs[0]), eager.run(X, outs[1]))
    torch.testing.assert_close(*outs)
    torch.testing.assert_close(compiled.state_dict(), eager.state_dict())
    assert repr((compiled.calls, compiled.total, compiled.odd)) == "(1, 2.0, True)"


def test_what_a_compiled_rule_returns_outlives_its_module():
    result = Everything().compiled("run")(X, X * 0)
    gc.collect()
    assert result.flags.owndata and result.tolist() == pytest.approx(Everything().run(X, X * 0).tolist())


def test_a_users_rule_cannot_leave_its_arrays_and_autograd_hears_of_its_writes(everything):
    spill, x = everything.compiled("spill"), X.clone()
    with pytest.raises(IndexError):
        spill(x, 2)
    with pytest.raises(ValueError, match="one length"):
        spill(x[:1], 0)
    versions = x._version, everything.kept._version
    spill(x, 0)
    spill(x, 0)  # which leaves x as it was
    assert (x._version, everything.kept._version) == (versions[0] + 1, versions[1] + 2)


def test_the_cache_follows_an_edit_of_the_source_and_survives_damage(tmp_path):
    """The kernel is in one file, and the function that it inlines in another."""
    shutil.copytree(Path(viatorch.__file__).parent / "jit", (package := tmp_path / "viatorch") / "jit")
    shutil.copy(Path(viatorch.__file__).with_name("migration.py"), package)
    (package / "kernels").mkdir()
    (package / "__init__.py").touch()
    (package / "kernels/outer.py").write_text(
        "from viatorch.jit import kernel\nfrom .inner import inner\n@kernel\ndef outer(): return inner()"
    )
    code = """if 1:
        import os, pathlib, numba, torch
        numba.njit(lambda: 0)()
        for value, damage in (1, 0), (1, 0), (2, 0), (2, 1), (2, 0):
            inner = f"from viatorch.jit import inline\\n@inline\\ndef inner(): return {value}"
            pathlib.Path("viatorch/kernels/inner.py").write_text(inner)
            for file in pathlib.Path("cache").rglob("*.nbc") if damage else ():
                file.write_bytes(file.read_bytes()[:-1] + b"?")
            if not os.fork():
                from viatorch.kernels.outer import outer
                print(outer(), len(outer.stats.cache_hits), flush=True)
                os._exit(0)
            os.wait()
    """
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    said = subprocess.check_output([sys.executable, "-B", "-c", code], cwd=tmp_path, env=environment, text=True)
    assert said.splitlines() == ["1 0", "1 1", "2 0", "2 0", "2 1"]


def test_our_rules_come_from_the_cache_for_a_users_class_which_itself_does_not(tmp_path):
    """An error that holds a number is what needs more than LLVM's code."""
    code = """if 1:
        import os, numpy, viatorch
        from numba.core import event
        for step in 5.0, 0.1:
            if not os.fork():
                class Own(viatorch.Compilable):
                    @viatorch.rule
                    def fill(self, x):
                        for _ in range(3):
                            self.net.allocate(x.add_(step), x)
                own = Own()
                own.net = viatorch.AGSBF(1, radius=1.0, max_units=2)
                with event.install_recorder("numba:compile") as compiled:
                    try:
                        own.compiled("fill")(numpy.zeros(1))
                    except viatorch.UnitLimitError as error:
                        inner = any("insert" in str(e.data["dispatcher"]) for _, e in compiled.buffer)
                        print(f"{own.net.centres[0, 1]:.1f}", "max_units=2" in str(error), inner, flush=True)
                os._exit(0)
            os.wait()
    """
    said = subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)})
    assert said.decode().splitlines() == ["10.0 True True", "0.2 True False"]
