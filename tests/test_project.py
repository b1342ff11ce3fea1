"""The project's parts agree with each other."""

import ast
import re
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from itertools import chain

from seqrec_lib.runtime.paths import PROJECT

# A module may import from its own layer and from those before it.
LAYERS = ["runtime", "data", "io", "datasets", "metrics", "training", "models", "evaluation", "report", "cli"]


def test_packages_import_only_lower_layers():
    package = PROJECT / "seqrec_lib"
    assert [path.name for path in package.glob("*.py")] == ["__init__.py"]
    for path in package.glob("*/**/*.py"):
        allowed = LAYERS[: LAYERS.index(path.relative_to(package).parts[0]) + 1]
        imported = re.findall(r"^ *(?:from|import) seqrec_lib\.(\w+)", path.read_text(), re.MULTILINE)
        assert set(imported) <= set(allowed), path


def test_training_imports_no_notebook_or_download_package():
    absent = [
        "IPython",
        "bs4",
        "loky",
        "matplotlib",
        "optuna",
        "papermill",
        "platformdirs",
        "pooch",
        "py7zr",
        "seaborn",
    ]
    code = f"""
import sys; sys.modules.update(dict.fromkeys({absent}))
sys.set_lazy_imports_filter(lambda *_: False)  # as on Python 3.12
import seqrec_lib as sr, seqrec_lib.cli, benchmarks.gpu
print(sr.evaluate(sr.RALST(epochs=1), sr.load_dataset("simulated-clicks")).facts["model"])"""
    assert subprocess.check_output([sys.executable, "-c", code], cwd=PROJECT, text=True).strip() == "ra-lst"


def test_every_imported_package_is_declared_and_pinned():
    project = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]
    requirements = chain(project["dependencies"], *project["optional-dependencies"].values())
    declared = {re.match(r"[\w-]+", each)[0] for each in requirements}
    sources = "\n".join(path.read_text() for path in PROJECT.glob("seqrec_lib/**/*.py"))
    imported = set(re.findall(r"^ *(?:import|from(?= \S+ import )) (\w+)", sources, re.MULTILINE))
    distributions = packages_distributions()
    for module in imported - sys.stdlib_module_names - {"seqrec_lib"}:
        assert declared & {name.lower().replace("_", "-") for name in distributions[module]}, module
    pinned = re.findall(r"^([\w-]+)==", (PROJECT / "constraints.txt").read_text(), re.MULTILINE)
    assert declared <= {name.lower() for name in pinned}


def test_library_parses_as_python_3_12():
    for path in PROJECT.glob("seqrec_lib/**/*.py"):
        assert ast.parse(path.read_bytes(), path, feature_version=(3, 12)).body
