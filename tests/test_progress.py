import threading

import gpuload as gl

BATCHES = gl.from_frame({"x": range(10)}).batch(2)


def test_there_is_no_bar_unless_asked_for(capsys):
    assert len(list(gl.Loader(BATCHES))) == 5
    assert capsys.readouterr() == ("", "")


def test_each_epoch_has_a_bar_that_fills(capsys):
    loader = gl.Loader(BATCHES, progress=True)
    for epoch in range(2):
        assert len(list(loader)) == 5
        last = capsys.readouterr().err.split("\r")[-1]
        assert last.startswith(f"epoch {epoch}: 100%") and "5/5" in last


def test_a_broken_bar_counts_its_last_batch_and_a_resumed_one_starts_there(capsys):
    threads = set(threading.enumerate())
    first, second = (gl.Loader(BATCHES, progress=True) for _ in range(2))
    for step, _ in enumerate(first, 1):
        if step == 3:
            break
    assert "3/5" in capsys.readouterr().err.split("\r")[-1]
    assert set(threading.enumerate()) <= threads

    second.load_state_dict(first.state_dict())
    assert len(list(second)) == 2
    _, start, *_, end = capsys.readouterr().err.split("\r")
    assert "3/5" in start and "5/5" in end


def test_an_endless_bar_has_no_total(capsys):
    assert next(iter(gl.Loader(BATCHES.repeat(), progress=True)))["x"].tolist() == [0, 1]
    assert "epoch 0: 1batch" in capsys.readouterr().err
