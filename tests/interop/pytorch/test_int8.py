"""int8 on trained weights: a language model with every layer served, beside llama.cpp's Q8_0."""

import importlib
from pathlib import Path

import torch

from harness import serve, write_manifest
from reference_code import transformers

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOKENS = 384
TEXT = (Path(__file__).parents[3] / "LICENSE").read_text()


def through_q8_0(x):
    """Rounds x as llama.cpp's Q8_0 does: to int8 in blocks of 32, each with its own f16 scale."""
    blocks = x.reshape(-1, 32)
    step = blocks.abs().amax(-1, keepdim=True) / 127
    return ((blocks / step).nan_to_num().round() * step.half()).reshape(x.shape)


@torch.inference_mode()
def test_int8_stays_as_near_to_f32_as_q8_0_does(tmp_path):
    download = importlib.import_module("huggingface_hub").hf_hub_download
    file, _, vocabulary = (
        download(MODEL, name) for name in ["model.safetensors", "config.json", "tokenizer.json"]
    )
    model = transformers.LlamaForCausalLM.from_pretrained(Path(file).parent, dtype=torch.float32)
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=vocabulary)
    ids = torch.tensor([tokenizer.encode(" ".join(TEXT.split()))[:TOKENS]])
    layers = {
        name: layer
        for name, layer in model.named_modules()
        if isinstance(layer, torch.nn.Linear) and name.startswith("model.layers.")
    }
    exact = model(ids).logits[0].log_softmax(-1)

    def divergence(label, multiply):
        for name, layer in layers.items():
            layer.forward = lambda x, name=name: multiply(name, x)
        found = model(ids).logits[0].log_softmax(-1)
        kl = (exact.exp() * (exact - found)).sum(-1).mean().item()
        same = (exact.argmax(-1) == found.argmax(-1)).float().mean().item()
        print(f"{label}: KL {kl:.4f}, and {same:.1%} of the picks")
        return kl

    entries = [
        {"name": name, "file": file, "dense": {"weight": f"{name}.weight", "precision": "int8"}}
        for name in layers
    ]
    with serve(write_manifest(tmp_path, *entries)) as server:
        ours = divergence(
            "int8", lambda name, x: torch.tensor(server.infer(name, x=x.numpy()).as_numpy("y"))
        )
    theirs = divergence(
        "Q8_0", lambda name, x: through_q8_0(x) @ through_q8_0(layers[name].weight).T
    )
    assert ours <= 1.5 * theirs
