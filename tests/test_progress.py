"""Progress where stderr is no terminal."""

import itertools

import tqdm.std

from spacy_han._util.progress import progress_bar


def test_a_log_file_gets_the_time_left_early_and_no_bar(capsys, monkeypatch):
    clock = itertools.count()
    now = [0]
    monkeypatch.setattr(tqdm.std, "time", lambda: now[0])
    with progress_bar("Encoding", "docs", total=100) as bar:
        for _ in range(100):
            now[0] = 2 + 2 * next(clock)
            bar.update()
    lines = capsys.readouterr().err.split("\n")
    assert lines[0] == "Encoding: 2% of 100 docs, about 3 minutes left" and len(lines) < 10
    assert not any("\r" in line for line in lines)
