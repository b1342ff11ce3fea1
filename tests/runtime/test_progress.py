import sys

from seqrec_lib.runtime import progress


def run_nested_stages():
    for _ in progress.track_progress(range(3), "outer", delay=0):
        assert sum(progress.track_progress(range(100), "inner", delay=0)) == 4950


def test_track_progress_writes_one_line_per_stage_to_a_file(capsys):
    run_nested_stages()
    run_nested_stages()
    assert capsys.readouterr().err == "outer: 0/3 epochs\n" * 2


def test_track_progress_shows_one_bar_in_a_terminal(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    run_nested_stages()
    output = capsys.readouterr().err
    assert "\router:" in output and "\n" not in output and "\rinner" not in output
