import ast
import inspect
from pathlib import Path

import pytest

import nichelink as nl


def checked_plots():
    """The plots that a test is named after, and that it draws before it asserts something."""
    for path in Path(__file__).parent.glob("test_*.py"):
        for test in ast.parse(path.read_text(encoding="utf-8")).body:
            if isinstance(test, ast.FunctionDef):
                source = ast.unparse(test)
                for name in nl.pl.__all__:
                    if test.name.startswith(f"test_{name}") and "assert" in source.partition(f"nl.pl.{name}(")[2]:
                        yield name


def test_every_plot_has_a_test_of_what_it_draws():
    assert set(nl.pl.__all__) - set(checked_plots()) == set()


@pytest.mark.parametrize(
    "name", [name for name in nl.pl.__all__ if "n" in inspect.signature(getattr(nl.pl, name)).parameters]
)
def test_a_number_to_show_is_at_least_one(name, cohort):
    with pytest.raises(ValueError, match="`n` must be a whole number of at least 1"):
        getattr(nl.pl, name)(cohort, "key", n=-1)
