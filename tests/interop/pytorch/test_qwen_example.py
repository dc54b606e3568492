"""The Qwen3-TTS example, in the reference pipeline with a small seeded checkpoint."""

import json
import runpy
import sys
import wave
from unittest import mock

import pytest
import torch

import lanewise
from codec_references import seeded_qwen
from manual import EXAMPLES
from piper_voices import decibels
from predictors import seed_weights
from reference_code import qwen, transformers

FRAMES = 6
LAYERS = {
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
}
CODES = {"num_code_groups": 16}
# The pipeline reserves the talker's last 1024 ids for control tokens such as these.
CONTROL = ["eos_token", "think", "nothink", "think_bos", "think_eos", "pad", "bos"]
TALKER = {
    **LAYERS,
    **CODES,
    **{f"codec_{name}_id": 100 + n for n, name in enumerate(CONTROL)},
    "code_predictor_config": LAYERS | CODES | {"hidden_size": 48, "vocab_size": 64},
    "hidden_size": 64,
    "vocab_size": 64 + 1024,
    "text_hidden_size": 32,
    "text_vocab_size": 300,
    "rope_scaling": {"rope_type": "default", "mrope_section": [4, 2, 2], "interleaved": True},
    "spk_id": {"first": 200},
    "spk_is_dialect": {"first": False},
    "codec_language_id": {},
}
CODEC_DECODER = LAYERS | {
    "codebook_size": 64,
    "codebook_dim": 16,
    "hidden_size": 32,
    "latent_dim": 32,
    "decoder_dim": 32,
}
CODEC_ENCODER = LAYERS | {"hidden_size": 32, "num_filters": 2, "upsample_groups": 32}


def save_text_tokenizer(folder):
    characters = transformers.models.qwen2.tokenization_qwen2.bytes_to_unicode().values()
    (folder / "vocab.json").write_text(json.dumps({c: n for n, c in enumerate(characters)}))
    (folder / "merges.txt").write_text("")
    tokenizer = transformers.Qwen2Tokenizer(folder / "vocab.json", folder / "merges.txt")
    tokenizer.save_pretrained(folder)


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    folder = tmp_path_factory.mktemp("qwen")
    torch.manual_seed(0)
    text_ids = {f"tts_{name}_token_id": 290 + n for n, name in enumerate(["pad", "bos", "eos"])}
    kind = {"model_type": "qwen3_tts", "tts_model_type": "custom_voice", "tts_model_size": "0b6"}
    config = {"talker_config": TALKER, **kind, **text_ids}
    model = qwen.Qwen3TTSForConditionalGeneration(qwen.Qwen3TTSConfig(**config))
    seed_weights(model)
    model.save_pretrained(folder)
    # Replace config.json, because qwen-tts cannot read the one that it has just written.
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "generation_config.json").write_text(json.dumps({"max_new_tokens": FRAMES + 1}))
    save_text_tokenizer(folder)
    seeded_qwen(folder / "speech_tokenizer", CODEC_ENCODER, **CODEC_DECODER)
    transformers.EncodecFeatureExtractor().save_pretrained(folder / "speech_tokenizer")
    return folder


@pytest.fixture(scope="module")
def example(root):
    return runpy.run_path(str(root / "client/python/examples/qwen3_tts.py"))


def speak(pipeline, **options):
    """The codes of two utterances, made in one batch."""
    texts = ["The first sentence.", "And a second, which is longer."]
    ids = [pipeline.processor(text=text, return_tensors="pt").input_ids for text in texts]
    codes, _ = pipeline.model.generate(
        ids, languages=["auto"] * 2, max_new_tokens=FRAMES + 1, do_sample=False, **options
    )
    return torch.stack(codes)


def test_the_same_greedy_codes(example, checkpoint, client):
    pipeline = example["Qwen3TTSModel"].from_pretrained(checkpoint)
    local = speak(pipeline, subtalker_dosample=False)
    assert local.shape == (2, FRAMES, 16)
    assert len(local.unique()) > 32

    example["move_predictor"](pipeline.model, client, "frame")
    assert not any("code_predictor.lm_head" in name for name in pipeline.model.state_dict())
    assert speak(pipeline, subtalker_dosample=False).tolist() == local.tolist()
    assert speak(pipeline).tolist() != local.tolist()


def test_the_same_audio(example, checkpoint, client):
    pipeline = example["Qwen3TTSModel"].from_pretrained(checkpoint)
    first, second = speak(pipeline, subtalker_dosample=False)
    # The lengths differ, so that the pipeline has to pad the shorter utterance.
    utterances = [{"audio_codes": first}, {"audio_codes": second[:4]}]
    local, rate = pipeline.model.speech_tokenizer.decode(utterances)

    example["move_codec"](pipeline.model, client, "codec")
    assert not list(pipeline.model.speech_tokenizer.model.decoder.parameters())
    assert client.list_models().models["codec"].properties["sample_rate"] == str(rate)
    remote, _ = pipeline.model.speech_tokenizer.decode(utterances)
    for expected, found in zip(local, remote, strict=True):
        assert decibels(expected, found) >= 70


def test_the_manuals_loop_gives_the_models_own_codes(example, checkpoint, client):
    pipeline = example["Qwen3TTSModel"].from_pretrained(checkpoint)
    tts = pipeline.model
    # Nine of these tokens go to the template and the prompt, so the text runs out part-way.
    ids = pipeline.processor(text="Eleven long", return_tensors="pt").input_ids
    with mock.patch.object(tts.talker, "generate", wraps=tts.talker.generate) as generate:
        greedy = {"do_sample": False, "subtalker_dosample": False, "repetition_penalty": 1.0}
        (expected,), _ = tts.generate(
            [ids], languages=["auto"], max_new_tokens=FRAMES + 1, **greedy
        )
    given = generate.call_args.kwargs
    text, pad = given["trailing_text_hidden"][0].numpy(), given["tts_pad_embed"][0, 0].numpy()
    assert 1 < len(text) < len(expected) - 1
    configs = {"config": tts.config.to_dict(), "generation_config": greedy}
    client.upload("frame", tts.state_dict(), predictor=configs)
    (loop,) = [each.text for each in EXAMPLES if "talker(" in each.text]

    def follow(text, pad):
        seen = []

        @torch.no_grad()
        def talker(x):
            seen.append(torch.as_tensor(x).reshape(1, -1, TALKER["hidden_size"]))
            hidden = tts.talker.model(inputs_embeds=torch.cat(seen, 1)).last_hidden_state[:, -1]
            return hidden, tts.talker.codec_head(hidden)[:, :64].argmax(-1).numpy()

        names = {"client": client, "talker": talker, "prompt": given["inputs_embeds"]}
        names |= {"text": text, "pad": pad, "max_frames": len(expected), "end_code": -1}
        exec(loop, names)
        return names["frames"]

    assert follow(text, pad) == expected.tolist()
    assert follow(0 * text, pad) != expected.tolist()
    assert follow(text, 0 * pad) != expected.tolist()


def test_settings_that_have_lost_the_predictors_are_refused(client):
    settings = transformers.GenerationConfig(do_sample=True).to_dict()
    with pytest.raises(lanewise.InvalidArgumentError, match="backbone alone"):
        client.upload("m", {}, predictor={"config": {}, "generation_config": settings})


def spying_on(method):
    real = getattr(lanewise.Client, method)
    return mock.patch.object(lanewise.Client, method, autospec=True, side_effect=real)


def test_it_writes_speech(example, checkpoint, server, tmp_path, monkeypatch):
    output = str(tmp_path / "hello.wav")
    arguments = [str(checkpoint), "Hello there.", output, f"--target={server.address}"]
    monkeypatch.setattr(sys, "argv", ["qwen3_tts.py", *arguments])
    with spying_on("predict_frame") as predictions, spying_on("run") as runs:
        example["main"]()
    frames = predictions.call_count
    [(_, model, inputs)] = [call.args for call in runs.call_args_list]
    assert (model, inputs["codes"].shape) == ("example.codec", (1, 16, frames))
    assert 0 < frames <= FRAMES  # The talker samples, and may draw its end early.
    with wave.open(output) as file:
        # The pipeline trims the end by as many frames as have a first code of 0.
        assert frames / 2 < 12.5 * file.getnframes() / file.getframerate() <= frames
