"""Turns an ONNX model's weights, or a PyTorch checkpoint's tensors, into safetensors.

Weight norm, spectral norm and pruning are folded, in a safetensors file too.
Pickled code is never run.
"""

import argparse
import signal
import sys

from . import ConvertError, convert


def main() -> int:
    parser = argparse.ArgumentParser(prog="lanewise-convert", description=__doc__)
    parser.add_argument("source", metavar="IN", help="an ONNX, PyTorch or safetensors file")
    parser.add_argument("output", metavar="OUT.safetensors", help="replaced whole or not at all")
    parser.add_argument("--key", help="the one entry of a PyTorch checkpoint to take")
    args = parser.parse_args()
    # SIGTERM raises KeyboardInterrupt, so that a half-written output is removed on the way out.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        checkpoint = convert(args.source, args.output, key=args.key)
    except (ConvertError, MemoryError) as error:
        print(f"lanewise-convert: {str(error) or 'out of memory'}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    for name, remarks in checkpoint.remarks.items():
        if remarks:
            print(f"{name} {list(checkpoint.tensors[name].shape)}: {'; '.join(remarks)}")
    size = sum(tensor.nbytes for tensor in checkpoint.tensors.values())
    summary = f"wrote {len(checkpoint.tensors)} tensors, {size / 2**20:.1f} MiB, to {args.output}"
    print(*checkpoint.notes, summary, sep="\n")
    return 0
