"""The file format of stored results, and the digests in their keys."""

import errno
from pathlib import Path

import pytest
import torch
from torch import nn

import advt_lib as advt
import linear
from advt_lib import store
from advt_lib.execution.fingerprint import compute_digest

CORRUPTIONS = {
    "truncated data": lambda content: content[:-9],
    "truncated header": lambda content: content[:20],
    "empty": lambda content: b"",
    "changed bytes": lambda content: content[:-2] + b"\x01\x02",
}
DENOISER_SOURCE = """
from torch import nn
LEVELS = 8
def quantize(x):
    return (x * LEVELS).round() / LEVELS
class Denoiser(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain, self.postprocess = 1.0, lambda x: x + 0
    def forward(self, x):
        return self.postprocess(quantize(x) * self.gain)
"""


def test_record_round_trips(tmp_path):
    record = {
        "x": torch.rand(2, 3, 4, 4).permute(0, 2, 3, 1),
        "flags": torch.tensor([True]),
        "log": [["é", 1]],
    }
    store.save(tmp_path / "record", record)
    loaded = store.load(tmp_path / "record")
    assert loaded["x"].equal(record["x"])
    assert loaded["flags"].equal(record["flags"])
    assert loaded["log"] == record["log"]


@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_corrupt_file_warns_and_is_recomputed(corruption, tmp_path):
    model, x, y, threat, _ = linear.create_task(10, "Linf")
    expected = advt.attack("pgd", model, x, y, threat, store=tmp_path, steps=2)
    (path,) = tmp_path.glob("*/*")
    path.write_bytes(CORRUPTIONS[corruption](path.read_bytes()))
    with pytest.warns(UserWarning, match=f"{path.name} is truncated or corrupt"):
        assert advt.attack("pgd", model, x, y, threat, store=tmp_path, steps=2).equal(expected)

    origin = store.load(path)["origin"]
    assert (origin["inputs"]["seed"], origin["inputs"]["steps"]) == ("0", "2")
    assert origin["versions"]["torch"] in torch.__version__
    assert origin["hardware"]["threads"] == torch.get_num_threads()


def test_newer_format_raises_and_file_is_kept(tmp_path, monkeypatch):
    path = tmp_path / "record"
    with monkeypatch.context() as patch:
        patch.setattr(store, "FORMAT_VERSION", store.FORMAT_VERSION + 1)
        store.save(path, {"count": 1})
    content = path.read_bytes()
    with pytest.raises(RuntimeError, match="upgrade"):
        store.load(path)
    assert path.read_bytes() == content


def test_failed_write_keeps_previous_file(tmp_path, monkeypatch):
    store.save(tmp_path / "record", {"count": 1})

    def raise_disk_full(path, content):
        path.touch()
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        store.save(tmp_path / "record", {"count": 2})
    assert store.load(tmp_path / "record") == {"count": 1}
    assert len(list(tmp_path.iterdir())) == 1


def test_every_edit_of_user_code_changes_digest():
    def compute_source_digest(source):
        namespace = {"__name__": "__main__"}
        exec(source, namespace)
        return compute_digest(namespace["Denoiser"]())

    edits = [
        ("= 8", "= 9"),
        ("round", "floor"),
        ("1.0", "0.9"),
        ("x + 0", "x + 1"),
        ("* self", "/ self"),
    ]
    sources = [DENOISER_SOURCE, *(DENOISER_SOURCE.replace(*edit) for edit in edits)]
    assert len(set(map(compute_source_digest, sources))) == len(sources)
    assert compute_source_digest("\n\n" + DENOISER_SOURCE) == compute_source_digest(DENOISER_SOURCE)


def test_digest_depends_on_weights_but_not_on_training_mode():
    model = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2))
    digest = compute_digest(model)
    assert compute_digest(model.eval().requires_grad_(False)) == digest
    model[1].running_mean += 1e-6
    assert compute_digest(model) != digest
