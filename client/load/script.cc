#include "client/load/script.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <numeric>

#include "absl/algorithm/container.h"
#include "absl/strings/numbers.h"
#include "client/load/made_inputs.h"
#include "kernels/base/floats.h"
#include "kernels/base/quote.h"
#include "kernels/base/status_macros.h"
#include "server/weights/npy.h"

namespace lanewise {
namespace {

constexpr int64_t kMostVariants = 16;
constexpr int64_t kMostStoredBytes = 32 << 20;
constexpr int64_t kUtteranceSteps = 64;

uint64_t DigestOf(const Tensor& tensor) {
  const uint64_t form = XXH3_64bits_withSeed(tensor.shape.data(), 8 * tensor.shape.size(),
                                             static_cast<uint64_t>(tensor.dtype));
  return XXH3_64bits_withSeed(tensor.bytes.data(), tensor.bytes.size(), form);
}

// An unknown model is left for the first call, whose error lists those that there are.
absl::StatusOr<v1::ModelInfo> Look(const Client& client, const std::string& name) {
  LANEWISE_ASSIGN_OR_RETURN(const v1::ListModelsResponse listing, client.ListModels());
  for (const auto* models : {&listing.models(), &listing.built_in()}) {
    for (const v1::ModelInfo& model : *models) {
      if (model.name() == name) return model;
    }
  }
  LANEWISE_RETURN_IF_ERROR(client.Run(name, {}).status());
  return absl::NotFoundError("the server does not list model " + Quote(name));
}

Report InputReport(const TensorView& tensor, const Report& file) {
  return {{"dtype", DTypeName(tensor.dtype)},
          {"shape", tensor.shape},
          {"source", file.is_null() ? "generated" : "file"},
          {"file", file}};
}

// NumPy's defaults are int64 and f64, where the ops give int32 and f32.
absl::StatusOr<Tensor> ReadLike(const std::string& path, const Tensor& like) {
  LANEWISE_ASSIGN_OR_RETURN(Tensor found,
                            like.dtype == DType::kF32 ? ReadNpyNarrowed(path) : ReadNpy(path));
  if (found.dtype == DType::kI64 && like.dtype == DType::kI32 &&
      absl::c_all_of(found.values<int64_t>(),
                     [](int64_t n) { return std::in_range<int32_t>(n); })) {
    Tensor narrow = Tensor::Zeros(DType::kI32, found.shape);
    absl::c_copy(found.values<int64_t>(), narrow.mutable_values<int32_t>().begin());
    found = std::move(narrow);
  }
  if (found.dtype == like.dtype && found.shape == like.shape) return found;
  return Invalid(path, ": got ", DTypeName(found.dtype), " ", ShapeString(found.shape),
                 ", but the output is ", DTypeName(like.dtype), " ", ShapeString(like.shape));
}

}  // namespace

absl::StatusOr<Script> Script::Prepare(const Client& client, const ScriptFlags& flags,
                                       const LoadPlan& plan) {
  Script script;
  script.model_ = flags.call.model;
  LANEWISE_ASSIGN_OR_RETURN(script.given_, CallInput::Read(flags.call));
  LANEWISE_ASSIGN_OR_RETURN(const v1::ModelInfo model, Look(client, script.model_));
  script.description_ = {{"model", model.name()}, {"op", model.op()}};
  LANEWISE_RETURN_IF_ERROR(script.AddInputs(model, flags, plan));
  LANEWISE_ASSIGN_OR_RETURN(const RunResult first, client.Run(script.model_, script.CallAt(0, "")));
  Report& verified_against = script.description_["verified_against"];
  if (!flags.expected.empty()) {
    LANEWISE_RETURN_IF_ERROR(InContext("--expect", script.ReadAnswer(first, flags.expected)));
    verified_against = "recorded outputs";
  } else if (flags.verify) {
    LANEWISE_RETURN_IF_ERROR(script.RecordAnswers(client));
    verified_against = "the same calls before the load";
  }
  return script;
}

absl::Status Script::AddInputs(const v1::ModelInfo& model, const ScriptFlags& flags,
                               const LoadPlan& plan) {
  LANEWISE_ASSIGN_OR_RETURN(const auto wanted, InputsToMake(model, given_, flags.shapes));
  Report inputs = Report::object();
  int64_t bytes = 1;
  for (const auto& [name, tensor] : given_.tensors) {
    inputs[name] = InputReport(tensor.view(), given_.files[name]);
    bytes += std::ssize(tensor.bytes);
  }
  for (const auto& [name, form] : wanted) {
    inputs[name] = InputReport(form, nullptr);
    bytes += ByteSize(form.dtype, form.shape).value();
  }
  made_.resize(wanted.empty() ? 1
                              : std::clamp<int64_t>(kMostStoredBytes / bytes, 1, kMostVariants));
  std::mt19937_64 random(plan.seed);
  for (auto& variant : made_) {
    for (const auto& [name, form] : wanted)
      variant[name] = RandomTensor(form.dtype, form.shape, random);
  }

  if (flags.one_head) {
    const auto count = model.properties().find("heads");
    uint32_t heads = 0;
    if (model.op() != "heads" || count == model.properties().end() ||
        !absl::SimpleAtoi(count->second, &heads))
      return Invalid("--one-head: ", Quote(model_), " is a ", model.op(), " model, expected heads");
    if (inputs.contains("heads")) return Invalid("--one-head: the input heads is given too");
    heads_.resize(heads);
    std::iota(heads_.begin(), heads_.end(), 0);
  }
  // Only a signal with one axis of time, besides its batch and channels, can come in chunks.
  const auto streams = model.properties().find("streams");
  carries_state_ = plan.mode == LoadMode::kSpeech &&
                   (streams == model.properties().end() || streams->second == "true") &&
                   absl::c_linear_search(model.parameters(), "stream") && inputs.contains("x") &&
                   inputs["x"]["shape"].size() == 3 && !inputs.contains("state") &&
                   !given_.parameters.contains("stream") && !given_.parameters.contains("final");
  if (carries_state_) given_.parameters["stream"] = true;
  steps_ = carries_state_ ? kUtteranceSteps
                          : std::ssize(made_) * std::max<int64_t>(std::ssize(heads_), 1);
  if (!carries_state_ && (steps_ == 1 || steps_ * bytes <= kMostStoredBytes)) {
    for (int64_t i = 0; i < steps_; ++i) encoded_.push_back(Encode(model_, CallAt(i, "")));
  }

  Report parameters = Report::object();
  for (const auto& [name, value] : given_.parameters)
    parameters[name] = std::visit([](const auto& each) { return Report(each); }, value);
  description_.update({{"inputs", inputs},
                       {"parameters", parameters},
                       {"one_head", flags.one_head},
                       {"carries_state", carries_state_}});
  return absl::OkStatus();
}

absl::Status Script::ReadAnswer(const RunResult& first, const std::vector<std::string>& files) {
  if (steps_ > 1 || !made_[0].empty()) {
    return Invalid(
        "needs every call to be the same: inputs from files, no state to carry and no "
        "--one-head; --verify has no such limits");
  }
  Answer& answer = answers_.emplace_back(first.outputs.size());
  for (const std::string& argument : files) {
    const auto [name, path] = SplitAssignment(argument, "");
    LANEWISE_ASSIGN_OR_RETURN(const size_t output, FindOutput(first.outputs, name));
    if (answer[output]) return Invalid(first.outputs[output].name, " is given twice");
    LANEWISE_ASSIGN_OR_RETURN(const Tensor recorded, ReadLike(path, first.outputs[output].tensor));
    answer[output] = DigestOf(recorded);
  }
  return absl::OkStatus();
}

absl::Status Script::RecordAnswers(const Client& client) {
  std::string state;
  for (int64_t step = 0; step < steps_; ++step) {
    LANEWISE_ASSIGN_OR_RETURN(const RunResult result, client.Run(model_, CallAt(step, state)));
    state = StateIn(result);
    Answer& answer = answers_.emplace_back();
    for (const NamedTensor& output : result.outputs) answer.emplace_back(DigestOf(output.tensor));
  }
  return absl::OkStatus();
}

RunCall Script::CallAt(int64_t step, absl::string_view state) const {
  RunCall call = given_.view();
  call.default_seed = kFirstFreshSeed + step;  // So that a draw can be verified.
  const int64_t turn = std::max<int64_t>(std::ssize(heads_), 1);
  for (const auto& [name, tensor] : made_[step / turn % made_.size()])
    call.inputs[name] = tensor.view();
  if (!heads_.empty())
    call.inputs["heads"] = TensorView::Of<int32_t>({&heads_[step % turn], 1}, {1});
  if (carries_state_ && step > 0) call.inputs["state"] = {DType::kU8, {std::ssize(state)}, state};
  return call;
}

EncodedRequest Script::Request(int64_t step, absl::string_view state) const {
  return encoded_.empty() ? Encode(model_, CallAt(step, state)) : encoded_[step];
}

std::string Script::StateIn(const RunResult& result) {
  const absl::StatusOr<size_t> found = FindOutput(result.outputs, "state");
  return found.ok() ? result.outputs[*found].tensor.bytes : "";
}

std::optional<std::string> Script::Check(int64_t step, const RunResult& result) const {
  if (answers_.empty()) return std::nullopt;
  const Answer& answer = answers_[step];
  if (answer.size() != result.outputs.size()) return "the number of outputs differs";
  for (size_t i = 0; i < answer.size(); ++i) {
    if (!answer[i] || answer[i] == DigestOf(result.outputs[i].tensor)) continue;
    return absl::StrCat("output ", result.outputs[i].name,
                        " differs, from a model with fingerprint ", result.fingerprint);
  }
  return std::nullopt;
}

}  // namespace lanewise
