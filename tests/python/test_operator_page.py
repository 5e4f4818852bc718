import runpy
from pathlib import Path


def test_the_operator_page_is_current():
    script = runpy.run_path(str(Path(__file__).parents[2] / "docs/write_operators.py"))
    assert script["PAGE"].read_text() == script["render"](), "run docs/write_operators.py"
