"""Moves two layers of a PyTorch model to a Lanewise server, and shows that its output is the same.

lanewise-server --admin &
python swap_layer.py 127.0.0.1:50051
"""

import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

import lanewise


class ConvNext(nn.Module):  # type: ignore[misc, unused-ignore]
    """A ConvNeXt block, as in the Vocos vocoder."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.dwconv: nn.Module = nn.Conv1d(channels, channels, 7, padding=3, groups=channels)
        self.norm = nn.LayerNorm(channels)
        self.up: nn.Module = nn.Linear(channels, 3 * channels)
        self.down = nn.Linear(3 * channels, channels)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y: torch.Tensor = self.down(nn.functional.gelu(self.up(self.norm(self.dwconv(x).mT))))
        return x + y.mT


class RemoteLayer(nn.Module):  # type: ignore[misc, unused-ignore]
    """A layer that runs on the server. No gradient flows through it."""

    def __init__(self, op: Callable[..., Any], model: str) -> None:
        super().__init__()
        self.op, self.model = op, model

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.from_numpy(self.op(self.model, x).y)


def main(target: str) -> None:
    torch.manual_seed(0)
    block, x = ConvNext(512).eval(), torch.randn(1, 512, 94)
    with lanewise.Client(target) as client, torch.no_grad():
        local = block(x)

        weights = block.state_dict()
        dwconv = {"weight": "dwconv.weight", "bias": "dwconv.bias", "pads": [3, 3]}
        client.upload("example.dwconv", weights, depthwise=dwconv)
        client.upload("example.up", weights, dense={"weight": "up.weight", "bias": "up.bias"})
        block.dwconv = RemoteLayer(client.depthwise_conv, "example.dwconv")
        block.up = RemoteLayer(client.dense, "example.up")
        remote = block(x)

        client.unload("example.dwconv")
        client.unload("example.up")
    # The two sum in different orders, so the last bits differ.
    torch.testing.assert_close(remote, local)
    print(f"same output: the largest difference is {(remote - local).abs().max():.1e}")


if __name__ == "__main__":
    try:
        main(sys.argv[1] if len(sys.argv) > 1 else "127.0.0.1:50051")
    except lanewise.LanewiseError as error:
        sys.exit(f"swap_layer: {error}")
