"""The examples, and the code in the manual."""

import re
import runpy

import pytest
from support import ROOT, run_in


def main_of(name):
    return runpy.run_path(str(ROOT / "examples" / f"{name}.py"))["main"]


@pytest.mark.parametrize(
    ("name", "good"),
    [
        ("reach_around_obstacle", lambda clearance: clearance > 0.01),
        ("pen_stroke", lambda samples_a_point: samples_a_point > 10),
        ("agsbf_stream", lambda error: error < 0.05),
        ("own_training_loop", lambda distance: distance < 0.25),
    ],
)
def test_an_example_works_and_draws_its_picture(name, good, tmp_path):
    assert good(main_of(name)(picture := tmp_path / "picture.png"))
    assert picture.read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(("name", "floor"), [("own_plant", -30), ("own_rule", 0.6)])
def test_a_subclass_from_outside_the_package_learns(name, floor):
    assert main_of(name)() > floor


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_a_page_has_code_that_runs_and_links_that_lead_somewhere(page, tmp_path, monkeypatch):
    text = page.read_text(encoding="utf-8")
    for link in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / link).exists(), link
    monkeypatch.chdir(tmp_path)
    if '"runs/first"' in text:
        run_in("runs/first", "via_point_fast", "trials=60", "num_runs=2")
    exec(compile("\n".join(re.findall(r"```python\n(.*?)```", text, re.S)), page.name, "exec"), {"__name__": "page"})
