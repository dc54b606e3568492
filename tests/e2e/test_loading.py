"""Manifests, and weight files as the real libraries write them."""

import json

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

from harness import assert_picks, gaussian, head_scores, serve, startup_error, write_manifest

W = gaussian(3, 12, 67, 70)
BIAS = 5 * gaussian(4, 12, 67)
X = gaussian(5, 3, 70)


def save(path, tensors):
    save_file(
        {name: np.ascontiguousarray(array) for name, array in tensors.items()},
        path,
        {"format": "pt"},
    )


def model(name="m", file="w.safetensors", **heads):
    return {"name": name, "file": file, "heads": heads}


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16, np.float64])
def test_every_layout_gives_the_same_bits(tmp_path, dtype):
    w, bias = W.astype(dtype), BIAS.astype(dtype)
    tensors = {
        "hvd": w,
        "fused": w.reshape(-1, 70),
        "hdv": w.transpose(0, 2, 1),
        "dhv": w.transpose(2, 0, 1),
    }
    tensors |= {"dv": w.reshape(-1, 70).T, "b": bias, "flat": bias.ravel()}
    tensors |= {f"head.{h}.weight": w[h] for h in range(12)} | {
        f"head.{h}.bias": bias[h] for h in range(12)
    }
    save(tmp_path / "w.safetensors", tensors)
    shards = {name: f"shard{i % 2}.safetensors" for i, name in enumerate(tensors)}
    for shard in set(shards.values()):
        save(tmp_path / shard, {name: tensors[name] for name in tensors if shards[name] == shard})
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    np.save(tmp_path / "w.npy", w)
    np.save(tmp_path / "fortran.npy", np.asfortranarray(w))
    np.save(tmp_path / "b.npy", bias)
    numbered = {"weight": "head.*.weight", "bias": "head.*.bias"}
    models = [
        model("numbered", **numbered),
        model("sharded", "model.safetensors.index.json", **numbered),
        model("folder", ".", **numbered, count=12),
        model("stacked", weight="hvd", bias="b"),
        model("unscreened", weight="hvd", bias="b", screen=False),
        model("fused", weight="fused", bias="flat", count=12),
        model("hdv", weight="hdv", bias="b.npy", layout="HDV"),
        model("dhv", weight="dhv", bias="b", layout="DHV"),
        model("dv", weight="dv", bias="b", layout="dv", count=12),
        model("npy", "w.npy", bias="b.npy"),
        {"name": "fortran", "heads": {"weight": "fortran.npy", "bias": "b.npy"}},
    ]
    one = model("one", weight="head.10.weight")
    with serve(write_manifest(tmp_path, *models, one)) as server:
        results = [server.infer(each["name"], x=X) for each in models]
        assert_picks(server.infer("one", x=X), head_scores(w[10:11], X))
    for result in results:
        assert_picks(result, head_scores(w, X) + bias.astype(np.float64))
    assert len({result.as_numpy("score").tobytes() for result in results}) == 1


@pytest.fixture
def folder(tmp_path):
    broken = W[0].copy()
    broken[5, 6] = np.nan
    late = {"late.1": W[1], "late.2": W[2], "b.0": BIAS[0], "b.1": BIAS[1]}
    tensors = {"model.embed_tokens.weight": W.reshape(-1, 70), "w": W, "b": BIAS[0], "nan": broken}
    tensors |= {"none": W[:, :0], "ints": np.ones((4, 4), np.int32), "huge": np.full((2, 2), 1e300)}
    save(tmp_path / "w.safetensors", tensors | {"h.0": W[0], "h.1": W[1, :5]} | late)
    (tmp_path / "cut.safetensors").write_bytes((tmp_path / "w.safetensors").read_bytes()[:-9])
    np.save(tmp_path / "w.npy", W)
    return tmp_path


@pytest.mark.parametrize(
    ("entry", "parts"),
    [
        (
            model(weight="lm_head.weight"),
            ["w.safetensors", '"lm_head.weight"', '"model.embed_tokens.weight" (f32 [804, 70])'],
        ),
        (model(weight="nan"), ["w.safetensors", '"nan"', "row 5, column 6"]),
        (model(weight="none"), ["w.safetensors", '"none"', "got 0 rows"]),
        (model(weight="ints"), ['"ints" (int32 [4, 4])', "expected f32"]),
        (model(weight="huge"), ["1e+300", "overflows f32"]),
        (model(weight="b"), ["expected 2 or 3 axes"]),
        (model(weight="h.*"), ['"h.1" (f32 [5, 70])', "one shape"]),
        (model(weight="w", bias="b"), ["heads.bias", "expected shape [804] or [12, 67]"]),
        (model(weight="w", layout="VD"), ["HVD, HDV or DHV"]),
        (model(weight="w", count=5), ["found 12 heads"]),
        (model(weight="h.0", count=5), ["divisor"]),
        (model(weight="late.*"), ['start at "late.1"']),
        (model(weight="late.*", count=2, bias="b.*"), ["expected number 1"]),
        (model(), ["heads.weight: missing"]),
        (model(file="w.npy", bias="b"), ["another npy file"]),
        (model(file="cut.safetensors", weight="w"), ["cut.safetensors", "cut off"]),
        (model(file="absent.safetensors", weight="w"), ["absent.safetensors", "No such file"]),
        (model(wieght="w"), ['models[0].heads: unknown key "wieght", expected one of weight,']),
        (model(weight=["w"]), ["models[0].heads.weight: got an array, expected a string"]),
        (model(weight="w", count=1.5), ["count: got 1.5"]),
        (model(weight="w", count=None), ["count: got null"]),
        (model("", weight="w"), ["models[0]: name"]),
        (model("lanewise.m", weight="w"), ["reserved"]),
        ({"name": "m", "file": "w.npy"}, ["no op", "heads"]),
    ],
)
def test_a_bad_model_stops_start_up(folder, entry, parts):
    error = startup_error(write_manifest(folder, entry))
    for part in ["models.json", *parts]:
        assert part in error


GOOD = json.dumps(model("café", "w.npy"), ensure_ascii=False)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f'{{"models": [{GOOD},\n]}}', "line 2"),
        (f'{{"models": [{GOOD}, {GOOD}]}}', "another model is called"),
        (f'{{"models": [{GOOD}], "models": []}}', '"models" is given twice'),
        (f'{{"models": {GOOD}}}', "models: got an object, expected a list"),
        (f"[{GOOD}]", "top level: got an array"),
    ],
)
def test_a_bad_manifest_stops_start_up(folder, text, message):
    (folder / "models.json").write_text(text, encoding="utf-8")
    assert message in startup_error(folder / "models.json")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_manifest_saved_on_windows(folder, encoding):
    (folder / "models.json").write_text(f'{{\r\n"models": [{GOOD}]}}\r\n', encoding=encoding)
    with serve(folder / "models.json") as server:
        assert_picks(server.infer("café", x=X), head_scores(W, X))
