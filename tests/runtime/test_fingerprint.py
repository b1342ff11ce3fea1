import shutil

import pytest

from seqrec_lib.runtime import fingerprint


@pytest.mark.parametrize(
    ("file", "old", "new", "changes_digest"),
    [
        ("models/neural/backends/cpu_kernels.py", "f32(-60)", "f32(-50)", True),
        ("data/splits.py", "NEGATIVE_SEED = 0", "NEGATIVE_SEED = 1", True),
        ("models/neural/losses.py", "The seven losses", "Seven losses", False),
        ("models/counting/rules.py", "WINDOW = ", "WINDOW = 1 + ", True),
        ("models/__init__.py", "\n", "\nEDITED = True\n", True),
        ("report/plots.py", "whitegrid", "ticks", False),
    ],
)
def test_source_digest_covers_only_code_that_computes_results(file, old, new, changes_digest, tmp_path):
    package_copy = shutil.copytree(
        fingerprint.PACKAGE, tmp_path / "seqrec_lib", ignore=shutil.ignore_patterns("__pycache__")
    )
    text = (package_copy / file).read_text()
    assert old in text
    (package_copy / file).write_text(text.replace(old, new))
    assert (
        fingerprint.compute_source_digest(package_copy) != fingerprint.compute_source_digest()
    ) == changes_digest
