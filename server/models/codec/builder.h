// Builds a codec from the tensors of a checkpoint, one causal layer after another.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/ops/codec/codec.h"
#include "server/models/codec/config.h"
#include "server/models/load/known_tensors.h"

namespace lanewise {

// Each method adds a layer, and finds its tensors by `stem`, the common start of their names. Only
// Build reads the tensors, so a file that does not match its config is refused before any is read.
class CodecBuilder {
 public:
  // A layer's result.
  struct Signal {
    int layer;  // The layer's number, from 1. The vectors looked up in the codebooks are 0.
    int64_t width;
    int64_t frame_rows;
  };

  // The tensors' names for one group of codebooks. A codebook's two tensors are called `layers` +
  // its number + `sums`, and `layers` + its number + `usage`.
  struct Quantizer {
    std::string layers;
    std::string sums;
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

  // Adds the first layer, which looks the codes up and projects them. A frame must have at least
  // `least` codes.
  Signal Codes(const Quantizer& semantic, const Quantizer& acoustic, int64_t least);
  Signal Convolve(const std::string& stem, const Signal& x, const ConvLayer& layer);
  // Adds a dense layer with a bias. `scale` is the whole name of a tensor that multiplies the
  // result, or else empty.
  Signal Linear(const std::string& stem, const Signal& x, int64_t outputs,
                Activation activation = Activation::kNone, const std::string& scale = "");
  Signal LayerNorm(const std::string& stem, const Signal& x, float epsilon);
  // Adds a Snake activation, whose alpha and beta are stored as logarithms.
  Signal Snake(const std::string& stem, const Signal& x);
  Signal Transformer(const std::string& stem, const Signal& x, bool final_norm);
  Signal Elu(const Signal& x);
  Signal Clamp(const Signal& x, float bound);
  Signal Sum(const Signal& x, const Signal& residual);

  TensorSearch& search() { return search_; }
  // Reads and packs the weights. The layer that was added last gives the audio samples.
  absl::StatusOr<Codec> Build();

 private:
  using MakeNode = std::function<absl::StatusOr<graph::NodePtr>()>;

  TensorStack Find(const std::string& name, const Shape& shape);
  // Adds a layer whose node `make` will build from `weight`, which may be empty, and any tensors
  // that go with it. Its result has the width and frame_rows of `like`.
  Signal Add(Signal like, const std::vector<Signal>& inputs, const TensorStack& weight,
             MakeNode make);

  const CodecSpec& spec_;
  TensorSearch search_;
  Isa isa_;
  Codebooks codebooks_ = {};
  graph::Region region_;
  OrderedReads reads_;  // Build runs these first, and they read and pack all the weights.
  // For each layer, `layers_` has a function that adds it to the region, and Build puts the
  // resulting signal in `signals_`.
  std::vector<std::function<absl::StatusOr<int>()>> layers_ = {
      [this] { return region_.AddInput(); }};
  std::vector<int> signals_;
};

// Adds every layer of the decoder of the spec's family to the builder.
void AddDecoder(const CodecSpec& spec, CodecBuilder& builder);

}  // namespace lanewise
