#include "server/models/load/loader.h"

#include "absl/cleanup/cleanup.h"
#include "kernels/base/status_macros.h"
#include "server/models/chain/model.h"
#include "server/models/codec/model.h"
#include "server/models/layers/dense_model.h"
#include "server/models/layers/depthwise_model.h"
#include "server/models/layers/heads_model.h"
#include "server/models/layers/sparse_model.h"
#include "server/models/load/fingerprint.h"
#include "server/models/onnx/model.h"
#include "server/models/predictor/model.h"

namespace lanewise {
namespace {

absl::StatusOr<std::unique_ptr<Model>> LoadOp(const v1::ModelConfig& config, TensorFinder& finder,
                                              const Engine& engine) {
  switch (config.op_case()) {
    case v1::ModelConfig::kHeads:
      return LoadModel(config.heads(), finder, engine);
    case v1::ModelConfig::kDense:
      return LoadModel(config.dense(), finder, engine);
    case v1::ModelConfig::kDepthwise:
      return LoadModel(config.depthwise(), finder, engine);
    case v1::ModelConfig::kSparse:
      return LoadModel(config.sparse(), finder, engine);
    case v1::ModelConfig::kChain:
      return LoadModel(config.chain(), finder, engine);
    case v1::ModelConfig::kPredictor:
      return LoadModel(config.predictor(), finder, engine);
    case v1::ModelConfig::kGraph:
      return LoadModel(config.graph(), finder, engine);
    case v1::ModelConfig::kCodec:
      return LoadModel(config.codec(), finder, engine);
    case v1::ModelConfig::OP_NOT_SET:
      break;
  }
  return Invalid("has no op");
}

}  // namespace

absl::StatusOr<std::unique_ptr<Model>> LoadAnyModel(const v1::ModelConfig& config,
                                                    TensorFinder& finder, const Engine& engine) {
  Engine chosen = engine;
  if (!config.backend().empty()) {
    LANEWISE_ASSIGN_OR_RETURN(
        chosen.device, InContext("backend", DeviceFor(config.backend(), engine.device_source)));
  }
  Fingerprinter fingerprinter;
  finder.set_fingerprinter(&fingerprinter);
  const absl::Cleanup detach = [&] { finder.set_fingerprinter(nullptr); };
  LANEWISE_ASSIGN_OR_RETURN(std::unique_ptr<Model> model, LoadOp(config, finder, chosen));
  LANEWISE_ASSIGN_OR_RETURN(std::string fingerprint, fingerprinter.Finish(config));
  model->set_fingerprint(std::move(fingerprint));
  finder.TakeFound();  // Lets go of the model's npy files.
  return model;
}

}  // namespace lanewise
