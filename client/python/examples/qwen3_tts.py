"""Runs the Qwen3-TTS pipeline with its code predictor and its codec on a Lanewise server.

pip install qwen-tts
lanewise-server --admin &
python qwen3_tts.py Qwen3-TTS-12Hz-0.6B-CustomVoice/ "Hello there." hello.wav
"""

import argparse
import contextlib
import sys
import wave
from types import SimpleNamespace
from typing import Any

import torch
from qwen_tts import Qwen3TTSModel
from torch import nn

import lanewise


class RemotePredictor(nn.Module):  # type: ignore[misc, unused-ignore]
    """Stands in for the talker's code predictor, whose layers and heads are on the server."""

    def __init__(self, client: lanewise.Client, model: str, talker: Any, seed: int) -> None:
        super().__init__()
        self.client, self.model, self.seed = client, model, seed
        self.rows_sent = 0
        # The talker sums the embeddings itself. A loop of your own can use the reply's sum,
        # and add the text's vector to it, as docs/predictor.md shows.
        self.tables = talker.code_predictor.get_input_embeddings()
        # The talker passes us only the first code's embedding, but the server needs the code. This
        # hook notes it as the talker looks it up.
        talker.get_input_embeddings().register_forward_pre_hook(self._note_first_code)

    def _note_first_code(self, _: nn.Module, inputs: tuple[torch.Tensor]) -> None:
        self.first_code = inputs[0]

    def get_input_embeddings(self) -> Any:
        return self.tables

    def generate(
        self,
        inputs_embeds: torch.Tensor,
        do_sample: bool,
        temperature: float | None,
        top_k: int | None,
        top_p: float | None,
        **_: object,
    ) -> SimpleNamespace:
        hidden = inputs_embeds[:, 0]
        frame = self.client.predict_frame(
            self.model,
            hidden.cpu(),
            self.first_code[:, 0].cpu(),
            temperature=temperature if do_sample else 0,
            top_k=top_k,
            top_p=top_p,
            seed=self.seed,
            counter=self.rows_sent + torch.arange(len(hidden)),
        )
        self.rows_sent += len(hidden)
        return SimpleNamespace(sequences=torch.from_numpy(frame.codes).to(self.first_code))


def move_predictor(tts: Any, client: lanewise.Client, model: str, seed: int = 0) -> None:
    """Uploads the predictor of a Qwen3TTSForConditionalGeneration, which then calls the server."""
    talker = {f"talker.{name}": value.cpu() for name, value in tts.talker.state_dict().items()}
    configs = {"config": tts.config.to_dict(), "generation_config": tts.generate_config}
    client.upload(model, talker, predictor=configs)
    tts.talker.code_predictor = RemotePredictor(client, model, tts.talker, seed)


class RemoteCodec(nn.Module):  # type: ignore[misc, unused-ignore]
    """Stands in for the speech tokenizer's decoder, which is on the server."""

    def __init__(self, client: lanewise.Client, model: str) -> None:
        super().__init__()
        self.client, self.model = client, model

    def chunked_decode(self, codes: torch.Tensor) -> torch.Tensor:
        # The pipeline waits for all its codes. A loop of your own can play each frame as it comes,
        # through `client.sequence`.
        return torch.from_numpy(self.client.run(self.model, {"codes": codes.cpu()}).outputs["y"])


def move_codec(tts: Any, client: lanewise.Client, model: str) -> None:
    """Uploads the codec's decoder. The encoder, which voice cloning needs, stays here."""
    codec = tts.speech_tokenizer.model
    weights = {name: value.cpu() for name, value in codec.state_dict().items()}
    client.upload(model, weights, codec={"config": codec.config.to_dict()})
    codec.decoder = RemoteCodec(client, model)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("checkpoint", help="the folder or the name of a CustomVoice model")
    parser.add_argument("text")
    parser.add_argument("output", help="the WAV file to write")
    parser.add_argument("--speaker", help="by default, the checkpoint's first")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--target", default="127.0.0.1:50051")
    args = parser.parse_args()

    torch.manual_seed(args.seed)
    pipeline = Qwen3TTSModel.from_pretrained(args.checkpoint, dtype=torch.bfloat16)
    speaker = args.speaker or next(iter(pipeline.get_supported_speakers() or []), "")
    with lanewise.Client(args.target) as client, contextlib.ExitStack() as uploads:
        move_predictor(pipeline.model, client, "example.frame", args.seed)
        uploads.callback(client.unload, "example.frame")
        move_codec(pipeline.model, client, "example.codec")
        uploads.callback(client.unload, "example.codec")
        waves, rate = pipeline.generate_custom_voice(args.text, speaker)
    with wave.open(args.output, "wb") as file:
        file.setparams((1, 2, rate, 0, "NONE", ""))
        file.writeframes((waves[0].clip(-1, 1) * 32767).astype("<i2").tobytes())
    print(f"wrote {len(waves[0]) / rate:.1f} s of speech to {args.output}")


if __name__ == "__main__":
    try:
        main()
    except lanewise.LanewiseError as error:
        sys.exit(f"qwen3_tts: {error}")
