import errno
import math
import os
import re
import signal
from pathlib import Path

import pytest
import torch
from training.toy import (
    Signal,
    Toy,
    assert_same_training,
    contents,
    in_processes,
    save_at_every_step,
    train,
    trained,
)

from hsidsl.runtime.errors import UserError
from hsidsl.runtime.files import atomic, write_atomically
from hsidsl.runtime.runs import Run, storage


def stopped_at_step_13(path, monkeypatch):
    save_at_every_step(monkeypatch.setattr)
    assert train(path, Toy(events={12: Signal(signal.SIGTERM)}), steps=20) == 143
    monkeypatch.undo()
    return Run(path).checkpoints("forward")


def assert_recovers(path):
    assert train(path, steps=20) == train(path / "unbroken", steps=20) == 0
    assert_same_training(path, path / "unbroken")


def flip_a_weight(data):
    return data[:-5] + bytes([data[-5] ^ 1]) + data[-4:]


DAMAGE = {
    "cut short": lambda data: data[: len(data) // 2],
    "emptied": lambda data: b"",
    "zeroed": lambda data: bytes(len(data)),
    "a bit of a weight": flip_a_weight,
    "a digit of the record": lambda data: data.replace(b'step\\": 13', b'step\\": 14'),
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_checkpoint_is_named_and_the_previous_is_used(damage, tmp_path, monkeypatch, capsys):
    _, last = stopped_at_step_13(tmp_path, monkeypatch)
    last.write_bytes(damage(last.read_bytes()))
    assert_recovers(tmp_path)
    output = capsys.readouterr()
    assert f"{last} is damaged" in output.err and "resuming at step 12" in output.out


def test_with_no_whole_checkpoint_nothing_is_overwritten(tmp_path, monkeypatch, capsys):
    for checkpoint in stopped_at_step_13(tmp_path, monkeypatch):
        checkpoint.write_bytes(b"junk")
    before = contents(tmp_path)
    assert train(tmp_path, steps=20) == 1
    pattern = re.search(r"No whole checkpoint is left.* delete (\S+) and run", capsys.readouterr().err)[1]
    assert contents(tmp_path) == before
    for checkpoint in Path(pattern).parent.glob(Path(pattern).name):
        checkpoint.unlink()
    assert_recovers(tmp_path)


def test_damaged_weights_are_refused_and_made_again(tmp_path):
    train(tmp_path, steps=20)
    path = Run(tmp_path).weights_path("forward")
    path.write_bytes(flip_a_weight(path.read_bytes()))
    with pytest.raises(UserError, match="weights.safetensors is damaged"):
        trained(tmp_path)
    assert_recovers(tmp_path)


def test_weights_whose_checkpoints_were_deleted_are_never_overwritten(tmp_path, capsys):
    train(tmp_path, steps=20)
    for checkpoint in Run(tmp_path).checkpoints("forward"):
        checkpoint.unlink()
    before = contents(tmp_path)
    assert train(tmp_path, steps=20) == 0
    assert train(tmp_path, steps=30) == 1
    assert "cannot be extended" in capsys.readouterr().err
    assert contents(tmp_path) == before


def test_a_full_disk_leaves_the_last_checkpoint_whole(tmp_path, monkeypatch, capsys):
    def write_half(path, data):
        with path.open("wb") as file:
            file.write(data[: len(data) // 2])
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    checkpoints = stopped_at_step_13(tmp_path, monkeypatch)
    before = contents(tmp_path)
    monkeypatch.setattr(Path, "write_bytes", write_half)
    assert train(tmp_path, steps=20) == 1
    monkeypatch.undo()
    assert "No space left on device" in capsys.readouterr().err
    assert contents(tmp_path).keys() == before.keys()
    assert all(path.read_bytes() == before[path] for path in checkpoints)
    assert_recovers(tmp_path)


def test_what_a_kill_while_saving_leaves_is_cleared_away(tmp_path, monkeypatch):
    _, last = stopped_at_step_13(tmp_path, monkeypatch)
    litter = last.with_name(".partial-0123abcd-checkpoint-000000014.safetensors")
    litter.write_bytes(last.read_bytes()[:100])
    with Run(tmp_path).log_path("forward").open("a") as log:
        log.write('{"step": 14, "sec')
    assert len(Run(tmp_path).history("forward")) == 13
    assert_recovers(tmp_path)
    assert not litter.exists()


def test_a_failed_write_keeps_the_old_file(tmp_path):
    path = tmp_path / "new folder" / "a.txt"
    write_atomically(path, "γ")
    with pytest.raises(KeyboardInterrupt), atomic(path) as temporary:
        temporary.write_text("half")
        raise KeyboardInterrupt
    assert list(path.parent.iterdir()) == [path] and path.read_text(encoding="utf-8") == "γ"


def test_a_run_that_cannot_be_made_is_named(tmp_path, capsys):
    (tmp_path / "file").touch()
    assert train(tmp_path / "file", steps=1) == 1
    assert f"cannot write {tmp_path / 'file'}" in capsys.readouterr().err


def test_a_second_trainer_is_refused(tmp_path, capsys):
    with Run(tmp_path).locked():
        assert in_processes(1, train, tmp_path, steps=1) == [1]
        assert train(tmp_path, steps=1) == 1
    assert "another process is training" in capsys.readouterr().err
    assert contents(tmp_path) == {}
    assert train(tmp_path, steps=1) == 0


@pytest.mark.parametrize("finished", [False, True])
@pytest.mark.parametrize(
    ("task", "training", "message"),
    [
        (Toy(settings={"network": {"depth": 3}}), {}, "network.depth was 2 and is now 3"),
        (Toy(digest="other data"), {}, "the data have changed"),
        (Toy(), {"rate": 0.02}, "training.rate was 0.01 and is now 0.02"),
        (Toy(), {"batch": 4}, "training.batch was 8 and is now 4"),
        (Toy(), {"seed": 1}, "training.seed was 0 and is now 1"),
    ],
)
def test_a_change_is_named_and_touches_nothing(task, training, message, finished, tmp_path, capsys):
    train(tmp_path, Toy(events={} if finished else {1: Signal(signal.SIGTERM)}), steps=5)
    before = contents(tmp_path)
    assert train(tmp_path, task, steps=5, **training) == 1
    assert message in capsys.readouterr().err
    assert contents(tmp_path) == before


def test_an_edited_network_is_refused(tmp_path, capsys):
    class Edited(Toy):
        def build(self):
            model = super().build()
            model.extra = torch.nn.Linear(1, 1)
            return model

    train(tmp_path, steps=2)
    assert train(tmp_path, Edited(), steps=4) == 1
    assert "has changed since this run was trained, starting at extra.bias" in capsys.readouterr().err


def test_loading_refuses_other_settings_and_a_missing_run(tmp_path):
    with pytest.raises(UserError, match="holds no trained `forward`"):
        trained(tmp_path)
    train(tmp_path, steps=1)
    with pytest.raises(UserError, match="network.depth was 2 and is now 3"):
        Run(tmp_path).load("forward", {"network": {"depth": 3}})


def test_a_newer_format_is_refused_and_not_taken_for_damage(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(storage, "FORMAT", storage.FORMAT + 1)
    train(tmp_path, steps=2)
    monkeypatch.undo()
    before = contents(tmp_path)
    with pytest.raises(UserError, match="Upgrade hsidsl"):
        trained(tmp_path)
    assert train(tmp_path, steps=4) == 1
    assert "Upgrade hsidsl" in capsys.readouterr().err
    assert contents(tmp_path) == before


def test_a_bad_batch_is_blamed_and_the_last_good_weights_are_kept(tmp_path, capsys):
    task = Toy(events={12: lambda batch: batch[1].fill_(math.inf)})
    assert train(tmp_path, task, steps=20) == 1
    message = capsys.readouterr().err
    assert "the loss is inf at step 13" in message and "the rate is not the cause" in message
    assert Run(tmp_path).history("forward")[-1]["loss"] is None
    assert "Set training.steps = 8" in message
    assert train(tmp_path, task, steps=8) == 0
    assert all(weight.isfinite().all() for weight in trained(tmp_path).weights.values())


def test_a_rate_that_is_too_high_is_blamed_and_can_be_lowered(tmp_path, capsys):
    assert train(tmp_path, Toy(), steps=20, rate=1e30) == 1
    assert "lower training.rate (now 1e+30). Nothing was saved." in capsys.readouterr().err
    assert train(tmp_path, steps=20) == 0


def test_broken_weights_are_never_saved(tmp_path, capsys):
    class Breaking(Toy):
        def batch(self, model, step, draws, order):
            if step == 19:
                model.network[0].weight.register_hook(lambda gradient: gradient * math.nan)
            return super().batch(model, step, draws, order)

    assert train(tmp_path, Breaking(), steps=20) == 1
    assert "the weights are not finite at step 20" in capsys.readouterr().err
    assert all(t.isfinite().all() for t in Run(tmp_path).last_checkpoint("forward")[0].values())


def exhaust_the_gpu(batch):
    raise torch.OutOfMemoryError("CUDA out of memory")


@pytest.mark.parametrize("event", [exhaust_the_gpu, lambda batch: torch.empty(2**60)])
def test_running_out_of_memory_names_the_setting_to_lower(event, tmp_path, capsys):
    assert train(tmp_path, Toy(events={0: event}), steps=5) == 1
    assert "out of memory. Lower training.batch" in capsys.readouterr().err
    assert train(tmp_path, steps=5, batch=4) == 0


@pytest.mark.parametrize(("device", "message"), [("gpu", "unknown device"), ("cuda:99", "GPU")])
def test_a_wrong_device_is_named(device, message, tmp_path, capsys):
    assert train(tmp_path, arguments=["--device", device], steps=1) == 1
    assert message in capsys.readouterr().err
