import os
import pickle
from decimal import Decimal

import numpy as np
import pytest

import gpuload as gl
from gpuload.petastorm import make_batch_reader, make_reader
from gpuload.petastorm.codecs import CompressedImageCodec, ScalarCodec
from gpuload.petastorm.unischema import UnischemaField
from tests.petastorm import writing as w

FIELDS = [w.Field("x", Decimal, (), w.SCALAR, True), w.Field("y", np.uint8, (None, 3), w.JPEG)]
EXPECTED = [
    UnischemaField("x", Decimal, (), ScalarCodec(), True),
    UnischemaField("y", np.uint8, (None, 3), CompressedImageCodec("jpeg", 95), False),
]


def fields(folder, payload):
    url = w.write_dataset(folder, payload, {"x": [1], "y": [b""]})
    return list(make_reader(url).schema.fields.values())


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_every_pickle_protocol(tmp_path, protocol):
    assert fields(tmp_path, w.pickled(FIELDS, protocol)) == EXPECTED


@pytest.mark.parametrize("package", [b"av.ml", b"av.experimental.deepdrive"])
def test_petastorms_former_names(tmp_path, package):
    payload = w.pickled(FIELDS, 0).replace(b"petastorm.", package + b".dataset_toolkit.")
    assert fields(tmp_path, payload) == EXPECTED


def test_named_tuples_as_spark_pickles_them(tmp_path):
    restore = type(w.instance("pyspark.serializers._restore"))

    class Hijacked(w.Field):
        def __reduce_ex__(self, protocol):
            return restore, ("UnischemaField", self._fields, tuple(self))

    assert fields(tmp_path, w.pickled([Hijacked(*field) for field in FIELDS])) == EXPECTED


@pytest.mark.parametrize("protocol", [0, 2, 5])
@pytest.mark.parametrize("way", ["os", "builtins", "numpy"])
def test_a_hostile_schema_runs_nothing(tmp_path, way, protocol):
    mark = str(tmp_path / "mark.npy")

    class Hostile:
        def __reduce__(self):
            return {
                "os": (os.mkdir, (mark,)),
                "builtins": (exec, (f"open({mark!r}, 'w').close()",)),
                "numpy": (np.save, (mark, 1)),
            }[way]

    with pytest.raises(gl.DataError, match=r"it names \w+\.(mkdir|exec|save), which is not"):
        fields(tmp_path, w.pickled([w.Field("x", np.int8, (), Hostile())], protocol))
    assert not os.path.exists(mark)
    pickle.loads(pickle.dumps(Hostile(), protocol))
    assert os.path.exists(mark)  # An ordinary unpickler does run it.


@pytest.mark.parametrize(
    "payload",
    [
        b"\x80\x04cpetastorm.codecs\nScalarCodec.__init__.__globals__\n.",
        b"cpetastorm.codecs\nScalarCodec\n(N(dVdecode\nNstb.",  # Would edit the class.
        b"cnumpy\nbytes_\n(I999999999999\ntR.",  # Would allocate a terabyte.
        w.pickled(FIELDS)[:-20],
        b"not a pickle",
    ],
    ids=["attribute", "edit", "call", "truncated", "noise"],
)
def test_allowed_names_are_inert(tmp_path, payload):
    with pytest.raises(gl.DataError, match="_common_metadata cannot be read"):
        fields(tmp_path, payload)
    assert ScalarCodec().decode(EXPECTED[0], "1.5") == Decimal("1.5")


def test_a_codec_of_the_users_own_is_refused_and_its_bytes_can_be_read(tmp_path):
    with pytest.raises(gl.DataError, match=r"petastorm\.codecs\.Mine.*make_batch_reader"):
        fields(
            tmp_path, w.pickled([w.Field("y", np.int8, (), w.instance("petastorm.codecs.Mine"))])
        )
    assert next(make_batch_reader(tmp_path)).y.tolist() == [b""]


def test_plain_parquet_and_missing_folders(plain_url):
    with pytest.raises(RuntimeError, match=r"no petastorm schema.*make_batch_reader"):
        make_reader(plain_url)
    with pytest.raises(FileNotFoundError, match="check the path"):
        make_reader(f"{plain_url}/typo")
