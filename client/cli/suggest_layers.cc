#include <regex.h>

#include <cstring>
#include <initializer_list>
#include <memory>
#include <set>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "client/cli/suggest.h"
#include "kernels/base/quote.h"
#include "kernels/base/status_macros.h"
#include "server/models/load/loader.h"
#include "server/models/load/manifest.h"
#include "server/weights/json.h"
#include "server/weights/torch_names.h"

namespace lanewise {
namespace {

// In this file, a tensor that is no layer gives a status whose message says what it is instead.

using Words = std::initializer_list<absl::string_view>;

bool HasAnyOf(absl::string_view text, Words words) {
  return absl::c_any_of(words, [&](auto word) { return absl::StrContains(text, word); });
}

// The last two parts of a name that are not numbers, in lower case. For "a.emb.3.weight" they are
// "emb" and "weight".
struct NameEnd {
  std::string module;
  std::string parameter;
};

NameEnd EndOf(absl::string_view name) {
  NameEnd end;
  for (const absl::string_view part : absl::StrSplit(name, absl::ByAnyChar("./"))) {
    if (absl::c_all_of(part, absl::ascii_isdigit)) continue;
    end.module = std::exchange(end.parameter, absl::AsciiStrToLower(part));
  }
  return end;
}

// The bias that PyTorch, Keras or Flax saves beside a weight.
const StoredTensor* BiasBeside(const Checkpoint& checkpoint, absl::string_view weight) {
  for (const auto& [from, to] :
       {std::pair("weight", "bias"), std::pair("kernel", "bias"), std::pair("w", "b")}) {
    const size_t at = weight.rfind(from);
    if (at == std::string::npos || absl::StrContains(weight.substr(at), '.')) continue;
    const auto bias = checkpoint.tensors().find(
        absl::StrCat(weight.substr(0, at), to, weight.substr(at + std::strlen(from))));
    if (bias != checkpoint.tensors().end()) return &bias->second;
  }
  return nullptr;
}

absl::Status CheckNamedAsLayer(const NameEnd& end, bool has_bias) {
  const std::string& owner = end.parameter == "weight" ? end.module : end.parameter;
  if (HasAnyOf(end.module, {"codebook"}) && !HasAnyOf(end.module, {"head", "proj"}))
    return Invalid("a codebook");
  // A table has no bias, which tells it from a layer such as "time_embed".
  if (!has_bias && !HasAnyOf(owner, {"proj", "linear", "dense", "fc", "head"}) &&
      (HasAnyOf(owner, {"emb", "codebook", "relative_attention_bias"}) ||
       absl::c_linear_search(Words{"wte", "wpe", "shared"}, owner))) {
    return Invalid("an embedding table");
  }
  // An array that belongs to no module, as in an npz file, may have any name.
  const bool is_weight =
      end.module.empty() ? !HasAnyOf(end.parameter, {"alpha", "beta", "bias"})
                         : HasAnyOf(end.parameter, {"weight", "kernel"}) || end.parameter == "w";
  if (!is_weight || HasAnyOf(end.parameter, {"scale"}) || absl::EndsWith(owner, "norm"))
    return Invalid("a parameter that is no layer's weight");
  return absl::OkStatus();
}

// Keras and Flax store a dense layer as [K, N]. So does GPT-2's Conv1D, whose names other models
// give to ordinary layers, so that only the shape of its fused attention weight tells.
bool IsInputsFirst(const Checkpoint& checkpoint, const StoredTensor& weight, const NameEnd& end) {
  if (weight.shape.size() != 2) return false;
  if (HasAnyOf(end.parameter, {"kernel"})) return true;
  if (!absl::c_linear_search(Words{"c_attn", "q_attn", "c_proj", "c_fc"}, end.module)) return false;
  return absl::c_any_of(checkpoint.tensors(), [](const auto& entry) {
    const Shape& shape = entry.second.shape;
    return absl::EndsWith(entry.first, "c_attn.weight") && shape.size() == 2 &&
           shape[1] == 3 * shape[0];
  });
}

// An encoder's first convolution reads one channel of audio, so it has a depthwise weight's shape.
bool StartsAnEncoder(absl::string_view name) {
  const std::vector<absl::string_view> path = absl::StrSplit(name, '.');
  const auto is_later_layer = [](absl::string_view part) {
    return part != "0" && absl::c_all_of(part, absl::ascii_isdigit);
  };
  return HasAnyOf(name, {"encoder", "feature_extractor"}) &&
         !HasAnyOf(name, {"dw", "depth", "sep"}) && absl::c_none_of(path, is_later_layer);
}

absl::StatusOr<Suggestion> GuessLayer(const Checkpoint& checkpoint, const StoredTensor& weight) {
  const Shape& shape = weight.shape;
  if (shape.size() < 2) return Invalid("a vector or a number");
  const NameEnd end = EndOf(weight.name);
  const StoredTensor* const bias = BiasBeside(checkpoint, weight.name);
  Suggestion layer = {.op = "dense", .options = Report::object()};
  if (bias != nullptr) layer.options["bias"] = bias->name;
  if (weight.dtype == DType::kI8 && IsMatrix(shape)) {
    layer.op = "sparse";
    return layer;
  }
  if (!weight.FloatType().ok()) return Invalid("of a type that no layer takes");
  if (!checkpoint.is_npy()) LANEWISE_RETURN_IF_ERROR(CheckNamedAsLayer(end, bias != nullptr));
  if (shape.size() > 2 && HasAnyOf(end.parameter, {"kernel"}))
    return Invalid("a convolution in Keras's layout");
  if (shape.size() > 2 && !HasAnyOf(weight.name, {"dwconv", "pwconv"}) &&
      HasAnyOf(weight.name, {"upsample", "convtr", "deconv", "ups."})) {
    return Invalid("by its name a transposed convolution, whose stride the file does not hold");
  }
  if (IsMatrix(shape)) {
    if (IsInputsFirst(checkpoint, weight, end)) layer.options["layout"] = "KN";
    return layer;
  }
  if (shape.size() > 4 || shape[1] != 1 || StartsAnEncoder(weight.name))
    return Invalid("a full or grouped convolution, which a chain's conv step runs");
  layer.op = "depthwise";
  layer.note =
      "a depthwise convolution; the file does not hold its pads, stride, dilation or "
      "multiplier, so add them";
  return layer;
}

// Takes the layer from lanewise-convert's record. The converter saw how the graph uses the tensor,
// so nothing need be guessed.
absl::StatusOr<Suggestion> RecordedLayer(const StoredTensor& weight) {
  LANEWISE_ASSIGN_OR_RETURN(const Json record, ParseJson(weight.record));
  for (const char* key : {"what", "left_out"}) {
    if (record.contains(key) && record[key].is_string())
      return Invalid(record[key].get<std::string>());
  }
  if (!record.contains("op") || !record["op"].is_string() || !record.contains("options") ||
      !record["options"].is_object()) {
    return Invalid("its entry in the file's metadata is damaged");
  }
  return Suggestion{.op = record["op"], .options = Report(record["options"])};
}

// Whether the tensor is one half of a LoRA adapter, or the weight that such an adapter changes.
bool HasAdapter(const Checkpoint& checkpoint, absl::string_view name) {
  if (HasAnyOf(name, {"lora_A", "lora_B"})) return true;
  if (!absl::ConsumeSuffix(&name, "weight")) return false;
  const std::string adapter = absl::StrCat(absl::StripSuffix(name, "base_layer."), "lora_A");
  const auto next = checkpoint.tensors().lower_bound(adapter);
  return next != checkpoint.tensors().end() && absl::StartsWith(next->first, adapter);
}

absl::Status CheckIsWhole(const Checkpoint& checkpoint, const std::string& name) {
  if (const auto whole = WeightWithPart(checkpoint.tensors(), name)) return Invalid(whole->problem);
  if (!HasAdapter(checkpoint, name)) return absl::OkStatus();
  return Invalid(Quote(name),
                 " belongs to a layer with a LoRA adapter; merge that first, as PEFT's "
                 "merge_and_unload does");
}

// Builds a layer's model, and tries it as the server would.
class LayerMaker {
 public:
  explicit LayerMaker(const Checkpoint& checkpoint)
      : checkpoint_(checkpoint), finder_(checkpoint) {}

  absl::StatusOr<Suggestion> Make(const StoredTensor& weight) {
    LANEWISE_ASSIGN_OR_RETURN(Suggestion layer, weight.record.empty()
                                                    ? GuessLayer(checkpoint_, weight)
                                                    : RecordedLayer(weight));
    layer.name = std::string(absl::StripSuffix(absl::StripSuffix(weight.name, ".npy"), ".weight"));
    Report options = checkpoint_.is_npy() ? Report::object() : Report{{"weight", weight.name}};
    options.update(layer.options);
    layer.options = std::move(options);
    if (layer.note.empty()) {
      layer.note = layer.op == "sparse"  ? "int8 weights; add any scales"
                   : layer.op == "dense" ? "a dense layer; add any activation"
                                         : "a depthwise convolution, with its node's own options";
    }
    LANEWISE_RETURN_IF_ERROR(InContext("the server would refuse it", Load(layer)));
    return layer;
  }

 private:
  absl::Status Load(const Suggestion& layer) {
    const Report model = {{"name", layer.name}, {layer.op, layer.options}};
    LANEWISE_ASSIGN_OR_RETURN(
        const v1::Manifest manifest,
        ReadManifest(*File::InMemory(JsonText({{"models", Report::array({model})}}))));
    return LoadAnyModel(manifest.models(0), finder_, {BestIsa(), pool_}).status();
  }

  const Checkpoint& checkpoint_;
  TensorFinder finder_;
  ThreadPool pool_{1};
};

}  // namespace

absl::StatusOr<LayerSuggestions> SuggestLayers(const Checkpoint& checkpoint,
                                               const std::string& pattern) {
  // std::regex would overflow the stack on a long name.
  regex_t compiled = {};
  if (regcomp(&compiled, pattern.c_str(), REG_EXTENDED | REG_NOSUB) != 0)
    return Invalid("got ", Quote(pattern), ", expected a POSIX extended regular expression");
  const std::unique_ptr<regex_t, void (*)(regex_t*)> regex(&compiled, regfree);
  const auto matches = [&](const std::string& name) {
    return regexec(regex.get(), name.c_str(), 0, nullptr, 0) == 0;
  };
  LayerMaker maker(checkpoint);
  LayerSuggestions found;
  std::set<std::string> biases;
  for (const StoredTensor* tensor : InNaturalOrder(checkpoint)) {
    const auto whole = WeightWithPart(checkpoint.tensors(), tensor->name);
    if (!matches(tensor->name) && !(whole && matches(whole->weight))) continue;
    LANEWISE_RETURN_IF_ERROR(CheckIsWhole(checkpoint, tensor->name));
    absl::StatusOr<Suggestion> layer = maker.Make(*tensor);
    if (layer.ok()) {
      biases.insert(layer->options.value("bias", ""));
      found.models.push_back(*std::move(layer));
    } else {
      found.left_out.push_back({*tensor, std::string(layer.status().message())});
    }
  }
  std::erase_if(found.left_out,
                [&](const LeftOut& each) { return biases.contains(each.tensor.name); });
  if (!found.models.empty()) return found;
  std::string message = "no matrix or depthwise weight matches " + Quote(pattern);
  // The match with the most axes is the likeliest to have been meant.
  const auto largest = absl::c_max_element(found.left_out, [](const auto& a, const auto& b) {
    return a.tensor.shape.size() < b.tensor.shape.size();
  });
  if (largest != found.left_out.end())
    absl::StrAppend(&message, "; left out ", largest->tensor.Describe(), ": ", largest->reason);
  return absl::NotFoundError(message);
}

}  // namespace lanewise
