"""Each recipe checks its own result."""

from functools import partial

import pytest
from jobs import EXAMPLES, run_example

from gpuload.cli import corpus

ON_TENSORFLOW = ["keras_fit.py", "tensorflow_step.py"]  # One process imports it for both.
OTHERS = sorted({path.name for path in EXAMPLES.glob("*.py")} - set(ON_TENSORFLOW))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recipes")
    corpus.write(corpus.paragraphs(), folder / "corpus")  # As gpuload demo --keep does.
    return folder


def run_all(recipes, folder):
    for recipe in recipes:
        run_example(recipe, folder / "corpus")


@pytest.mark.parametrize("recipes", [ON_TENSORFLOW, *([name] for name in OTHERS)], ids=" ".join)
def test_the_recipes_own_assertions_hold(recipes, folder, launch):
    launch(partial(run_all, recipes), folder, ranks=1)
