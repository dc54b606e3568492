// Builds a codec from the tensors of a checkpoint, one causal layer after another.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/ops/codec/codec.h"
#include "server/models/codec/config.h"
#include "server/models/known_tensors.h"

namespace lanewise {

// Each method finds a layer's tensors by the stem of their names. Only Build reads any, so a file
// that does not suit its config is refused at once.
class CodecBuilder {
 public:
  // A layer's result.
  struct Signal {
    int layer;  // Its number, from 1. The codebooks' vectors are 0.
    int64_t width;
    int64_t frame_rows;
  };

  // Where one group of codebooks is kept.
  struct Quantizer {
    std::string layers;  // Before a codebook's number,
    std::string sums;    // and after it, for its two tensors.
    std::string usage;
    std::string projection;
  };

  struct ConvLayer {
    int64_t outputs;
    int64_t taps;
    int64_t dilation = 1;
    int64_t lengthening = 1;  // The stride of a transposed layer.
    bool transposed = false;
    int64_t groups = 1;
    bool bias = true;
  };

  CodecBuilder(const CodecSpec& spec, TensorFinder& finder, Isa isa)
      : spec_(spec), search_("codec", finder), isa_(isa) {}

  // The first layer, from the codes. A frame must have `least` of them.
  Signal Codes(const Quantizer& semantic, const Quantizer& acoustic, int64_t least);
  Signal Convolve(const std::string& stem, const Signal& x, const ConvLayer& layer);
  // With a bias. `scale` is the whole name of a tensor that multiplies the result, if any does.
  Signal Linear(const std::string& stem, const Signal& x, int64_t outputs,
                Activation activation = Activation::kNone, const std::string& scale = "");
  Signal LayerNorm(const std::string& stem, const Signal& x, float epsilon);
  // Its two tensors are logarithms.
  Signal Snake(const std::string& stem, const Signal& x);
  Signal Transformer(const std::string& stem, const Signal& x, bool final_norm);
  Signal Elu(const Signal& x);
  Signal Clamp(const Signal& x, float bound);
  Signal Sum(const Signal& x, const Signal& residual);

  TensorSearch& search() { return search_; }
  // The last layer gives the samples.
  absl::StatusOr<Codec> Build();

 private:
  using MakeNode = std::function<absl::StatusOr<graph::NodePtr>()>;

  TensorStack Find(const std::string& name, const Shape& shape);
  // `like` has the result's width and rows.
  Signal Add(Signal like, const std::vector<Signal>& inputs, MakeNode make);

  const CodecSpec& spec_;
  TensorSearch search_;
  Isa isa_;
  Codebooks codebooks_ = {};
  graph::Region region_;
  // By layer: what adds it to the region, and then the signal that it gave.
  std::vector<std::function<absl::StatusOr<int>()>> layers_ = {
      [this] { return region_.AddInput(); }};
  std::vector<int> signals_;
};

// Describes the decoder of the spec's family to the builder.
void AddDecoder(const CodecSpec& spec, CodecBuilder& builder);

}  // namespace lanewise
