"""`torch.save` files against torch, and what a file may not do."""

import collections
import dataclasses
import importlib.util
import io
import itertools
import pickle
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch

import torch_files
from rankwise import errors, serialization
from torch_files import assert_same


@dataclasses.dataclass(frozen=True, slots=True)
class Slotted:
    size: int


class Plain:
    def __init__(self, size):
        self.size = size

    def __setstate__(self, state):
        self.size = state["size"] + 1


@dataclasses.dataclass
class Runs:
    def __call__(self):
        raise SystemExit("a file ran this")


def with_pickle(data):
    with zipfile.ZipFile("made.pt", "w") as archive:
        archive.writestr("archive/data.pkl", data)
    return "made.pt"


@pytest.mark.parametrize("layout", ["zip", "legacy"])
def test_values_cross_both_ways(layout):
    more = {
        "containers": [frozenset({1}), 1j, range(3), bytearray(b"x"), collections.Counter("aab"), torch.Size([2])],
        "lists": collections.defaultdict(list, a=[1]),
        "numpy": [np.asfortranarray(np.eye(2, 3, dtype=">f2")), np.array(["é", "ab"]), np.zeros((0, 2)), np.True_],
        "others": [Slotted(3), Path("a"), torch.device("cuda", 1)],
    }
    values = torch_files.values(layout) | more
    torch.save(values, "theirs.pt", _use_new_zipfile_serialization=layout == "zip")
    serialization.save(values, "ours.pt")
    for found in (
        serialization.load("theirs.pt"),
        serialization.load("ours.pt"),
        torch.load("ours.pt", weights_only=False),
    ):
        assert found["others"] == more["others"]
        assert found["model"]._metadata == values["model"]._metadata
        assert_same(found | {"others": None}, values | {"others": None})


@pytest.mark.skipif(torch.__version__ < "2.6", reason="this torch loads anything by default")
def test_torch_reads_plain_values_with_its_defaults():
    state = {"model": torch.nn.Linear(2, 2).state_dict(), "conjugate": torch.tensor([1j]).conj(), "step": (1, {2})}
    serialization.save(state, "state.pt")
    assert_same(torch.load("state.pt", weights_only=True), state)


def test_strided_tensors_of_any_width_load_and_save():
    kinds = torch.uint8, torch.int16, torch.float32, torch.int64
    views = [torch.arange(37 * width).to(kind).view(37, width).T for kind in kinds for width in (2, 3, 4, 8, 9)]
    views += [torch.tensor([[5], [6]], dtype=kind).expand(2, 7) for kind in kinds]
    block = torch.arange(120.0).view(2, 3, 4, 5)
    views += [block.permute(order) for order in itertools.permutations(range(4))]
    views += [block[1].mT, block[..., 1:].mT, block.as_strided((3, 3), (2, 2), 7), torch.rand(300, 300).T]
    views += [(block > 9).mT, (block * 1j).mT, (block * 1j).conj().mT, block[:0].mT]
    torch.save(views[:-2], "theirs.pt")
    assert_same(serialization.load("theirs.pt"), views[:-2])
    serialization.save(views, "ours.pt")
    assert_same(torch.load("ours.pt", weights_only=True), views)


def test_a_tensor_with_no_data_of_its_own_is_copied_by_torch_or_refused():
    from torch.distributed._functional_collectives import AsyncCollectiveTensor

    plain = torch.arange(24.0).view(2, 3, 4)
    serialization.save(AsyncCollectiveTensor(plain[1].T), "wrapped.pt")
    assert_same(serialization.load("wrapped.pt"), plain[1].T)
    views = [AsyncCollectiveTensor(plain[1]), plain[1], plain[1].T]
    plain.untyped_storage().resize_(0)
    for view in views:
        with pytest.raises(errors.InvalidArgumentError, match="no data of its own"):
            serialization.save(view, "refused.pt")


def test_objects_of_one_class_keep_their_own_fields():
    infos = [torch_files.Info(*fields) for fields in (("a", 1, None), (None, None, 2), ("c", 3, 4), ("d", 5, 6))]
    vars(infos[2])["extra"] = vars(infos[2]).pop(next(iter(vars(infos[2]))))
    vars(infos[3]).clear()
    serialization.save(infos, "infos.pt")
    for found in serialization.load("infos.pt"), torch.load("infos.pt", weights_only=False):
        assert [(type(info), vars(info)) for info in found] == [(type(info), vars(info)) for info in infos]


def test_a_file_can_neither_call_nor_import():
    torch.save(torch_files.Call(), "call.pt")
    with pytest.raises(pickle.UnpicklingError, match="call.pt.*posix.mkdir"):
        serialization.load("call.pt")
    assert not Path("made-by-a-pickle").exists()
    with pytest.raises(errors.RefusedClassError, match="this.Zen"):
        serialization.load(with_pickle(b"\x80\x02cthis\nZen\n)\x81."))
    assert "this" not in sys.modules
    for data in b"ctorch_files\nInfo\n)R.", b"cos\nsystem\n.", b"c__builtin__\ngetattr\n)R.":
        with pytest.raises(errors.RefusedClassError):
            serialization.load(with_pickle(b"\x80\x02" + data))
    with pytest.raises(errors.BadFileError, match="bytearray"):
        serialization.load(with_pickle(b"\x80\x02c__builtin__\nbytearray\nJ\xff\xff\xff\x7f\x85R."))
    torch.save(np.array([None]), "objects.pt")
    with pytest.raises(errors.RefusedClassError, match="dtype"):
        serialization.load("objects.pt")


def test_what_a_file_makes_is_never_called(monkeypatch):
    torch.save(Runs(), "runs.pt")
    with pytest.raises(errors.RefusedClassError, match="Runs"):
        serialization.load("runs.pt")
    posing = b"ccollections\nOrderedDict\n)R}U\x04typec__builtin__\nlist\nsb"
    with pytest.raises(errors.BadFileError, match="no dtype"):
        serialization.load(with_pickle(b"\x80\x02cnumpy.core.multiarray\nscalar\n" + posing + b"C\x00\x86R."))

    Path("lazy.py").write_text("raise SystemExit('a file imported this')")
    spec = importlib.util.spec_from_file_location("lazy", "lazy.py")
    monkeypatch.setitem(sys.modules, "lazy", importlib.util.module_from_spec(spec))
    importlib.util.LazyLoader(spec.loader).exec_module(sys.modules["lazy"])
    with pytest.raises(errors.RefusedClassError, match="lazy.Thing"):
        serialization.load(with_pickle(b"\x80\x02clazy\nThing\n)\x81."))


def test_streams_and_torchs_usual_arguments_are_taken():
    stream = io.BytesIO()
    serialization.save([1], stream)
    stream.seek(0)
    assert serialization.load(stream, "cpu", weights_only=False) == [1]


def test_a_class_loads_once_it_is_allowed():
    serialization.save(Plain(1), "plain.pt")
    with pytest.raises(errors.RefusedClassError, match="Plain"):
        serialization.load("plain.pt")
    assert serialization.load("plain.pt", allow=[Plain]).size == 2


def test_audiocrafts_items_load_without_audiocraft_and_keep_their_names():
    name = b"caudiocraft.data.music_dataset\nMusicInfo\n"
    info = serialization.load(with_pickle(b"\x80\x02" + name + b")\x81}X\x03\x00\x00\x00bpmK\x5asb."))
    assert (info.bpm, dataclasses.replace(info, key="C").key) == (90, "C")
    assert "audiocraft.data" not in sys.modules
    assert pickle.loads(pickle.dumps(info)) == info
    serialization.save(info, "again.pt")
    assert name in Path("again.pt").read_bytes()


def test_what_cannot_be_saved_or_read_is_an_error():
    loop = []
    loop.append(loop)
    for value in loop, lambda: 0, torch.eye(2).to_sparse():
        with pytest.raises(errors.InvalidArgumentError):
            serialization.save(value, "never.pt")
    with pytest.raises(FileNotFoundError, match="never.pt"):
        serialization.load("never.pt")
    Path("text.pt").write_text("text")
    with pytest.raises(errors.BadFileError, match="text.pt"):
        serialization.load("text.pt")


def test_a_list_that_is_shared_over_many_levels_is_refused_and_not_written_out():
    shared = []
    for _ in range(40):
        shared = [shared, shared]
    with pytest.raises(errors.InvalidArgumentError, match="millions of times"):
        serialization.save(shared, "shared.pt")
