"""The predictor against the models' own PyTorch code in f32, at their real shapes."""

import copy
import json
import shutil
from functools import partial

import pytest
import safetensors.torch
import torch
from torch.testing import assert_close

import lanewise
from harness import serve, write_manifest
from predictors import Csm, Qwen

MODELS = {"qwen-0.6b": partial(Qwen, 1024), "qwen-1.7b": partial(Qwen, 2048), "csm": Csm}
# The largest error allowed in a logit. For scale, the logits' standard deviation is 1.5. Both sides
# hold the same weights, and compute in f32.
TOLERANCE = 2e-4
ROWS = 16


class Served:
    """A reference model, a server with its checkpoint, and inputs for both."""

    def __init__(self, reference, folder, client):
        self.reference, self.folder, self.client = reference, folder, client
        random = torch.Generator().manual_seed(1)
        self.x = torch.randn(ROWS, reference.width, generator=random)
        self.x[1] *= 0.002  # This row is tiny, so that the norm's epsilon matters.
        self.x[2, ::97] *= 50  # Real hidden states have a few huge features.
        self.codes = torch.randint(reference.vocab, (ROWS, reference.steps + 1), generator=random)
        self.codes[0], self.codes[3] = 0, reference.vocab - 1
        self.codes[3, 0] = reference.first_vocab - 1
        self.logits = reference.logits(self.x, self.codes)

    def frame(self, model="frame", **options):
        return self.client.predict_frame(model, self.x, self.codes[:, 0], **options)

    def forced(self, model="frame", **options):
        return self.frame(model, forced=self.codes[:, 1:], **options)

    def error(self, model):
        return (torch.from_numpy(self.forced(model, logits=True).logits) - self.logits).abs().max()

    def upload_with(self, changes):
        """Uploads the same tensors as a model named "other", with `changes` to its config."""
        config = json.loads((self.folder / "config.json").read_text())
        section = config.get("depth_decoder_config")
        (section or config["talker_config"]["code_predictor_config"]).update(copy.deepcopy(changes))
        tensors = safetensors.torch.load_file(self.folder / "model.safetensors")
        configs = {"config": config, "generation_config": self.folder / "generation_config.json"}
        self.client.upload("other", tensors, predictor=configs)


@pytest.fixture(scope="module", params=MODELS)
def served(request, tmp_path_factory):
    reference, folder = MODELS[request.param](), tmp_path_factory.mktemp("checkpoint")
    reference.save(folder)
    manifest = write_manifest(
        folder,
        {"name": "frame", "file": "model.safetensors", "predictor": {}},
        {"name": "int8", "file": "model.safetensors", "predictor": {"precision": "int8"}},
    )
    with serve(manifest, "--admin") as server, lanewise.Client(server.address) as client:
        yield Served(reference, folder, client)
    shutil.rmtree(folder)


def test_logits_and_embedding_with_forced_codes(served):
    frame = served.forced(logits=True, temperature=0)
    assert_close(torch.from_numpy(frame.logits), served.logits, rtol=0, atol=TOLERANCE)
    assert (frame.codes == frame.logits.argmax(-1)).all()
    assert_close(torch.from_numpy(frame.embedding), served.reference.embedding(served.codes))


def test_greedy_codes(served):
    first = served.codes[:, 0]
    expected = served.reference.generate(served.x, first, do_sample=False)
    frame = served.frame(temperature=0)
    assert frame.codes.tolist() == expected.tolist()
    codes = torch.cat([first[:, None], expected], 1)
    assert_close(torch.from_numpy(frame.embedding), served.reference.embedding(codes))


def test_it_samples_as_the_generation_config_says(served):
    picks = served.forced(seed=1).codes
    assert (picks == served.forced(seed=1, temperature=0.9, top_k=50, top_p=1).codes).all()
    picked = served.logits.gather(-1, torch.from_numpy(picks).long()[..., None])
    ranks = (served.logits > picked + TOLERANCE).sum(-1)
    assert 40 <= ranks.max() < 50


def test_small_mistakes_would_show(served):
    mistakes = [{"rope_theta": 800000}]
    if isinstance(served.reference, Csm):
        mistakes += [{"rope_scaling": None}, {"rms_norm_eps": 1e-6}]
    # The 1.7B model is left out, because its projection adds a bias, so no row stays small enough
    # for epsilon to matter.
    elif served.reference.width == 1024:
        mistakes += [{"rms_norm_eps": 1e-5}]
    for changes in mistakes:
        served.upload_with(changes)
        assert served.error("other") > 10 * TOLERANCE, changes


def test_an_upload_with_rope_as_transformers_5_writes_it(served):
    sizes = next(m for m in served.reference.module.modules() if hasattr(m, "inv_freq")).config
    rope = {"rope_type": "default", "rope_theta": sizes.rope_theta} | (sizes.rope_scaling or {})
    served.upload_with({"rope_parameters": rope, "rope_theta": None, "rope_scaling": None})
    assert served.error("other") < TOLERANCE


def test_int8_agrees_with_bf16_under_forced_codes(served, request, capsys):
    wide, narrow = (served.forced(name, logits=True, temperature=0) for name in ("frame", "int8"))
    same = (wide.codes == narrow.codes).mean()
    error = (wide.logits - narrow.logits).std() / wide.logits.std()
    with capsys.disabled():
        print(
            f"\n{request.node.callspec.id}: int8 makes {same:.1%} of bf16's {wide.codes.size} "
            f"greedy picks, and its logits are off by {error:.1%} of their deviation"
        )
    assert same > 0.7
    assert 0 < error < 0.15
