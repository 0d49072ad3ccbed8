import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.mark.parametrize(("name", "floor"), [("reach_around_obstacle", 0.01), ("pen_stroke", 10)])
def test_an_example_beats_its_figure_of_merit_and_draws_a_picture(name, floor, tmp_path):
    picture = tmp_path / "picture.png"
    assert runpy.run_path(str(EXAMPLES / f"{name}.py"))["main"](picture) > floor
    assert picture.read_bytes().startswith(b"\x89PNG")
