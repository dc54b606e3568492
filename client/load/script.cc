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
constexpr int64_t kUtteranceCalls = 64;

uint64_t DigestOf(const Tensor& tensor) {
  const uint64_t form = XXH3_64bits_withSeed(tensor.shape.data(), 8 * tensor.shape.size(),
                                             static_cast<uint64_t>(tensor.dtype));
  return XXH3_64bits_withSeed(tensor.bytes.data(), tensor.bytes.size(), form);
}

Report InputReport(const TensorView& tensor, const Report& file) {
  return {{"dtype", DTypeName(tensor.dtype)},
          {"shape", tensor.shape},
          {"source", file.is_null() ? "generated" : "file"},
          {"file", file}};
}

Report SentencesReport(const std::vector<std::map<std::string, Tensor>>& calls,
                       std::optional<SentenceForm> form) {
  std::vector<int64_t> lengths;
  lengths.reserve(calls.size());
  for (const auto& call : calls) lengths.push_back(call.at("input").shape.back());
  return {{"form", !form                             ? "made up"
                   : form == SentenceForm::kIds      ? "ids"
                   : form == SentenceForm::kPhonemes ? "phonemes"
                                                     : "text"},
          {"count", lengths.size()},
          {"fewest_ids", *absl::c_min_element(lengths)},
          {"most_ids", *absl::c_max_element(lengths)},
          {"mean_ids", absl::c_accumulate(lengths, 0.0) / static_cast<double>(lengths.size())}};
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

absl::StatusOr<Script> Script::Prepare(const Client& client, const v1::ModelInfo& model,
                                       const ScriptFlags& flags, const LoadPlan& plan) {
  Script script;
  script.model_ = flags.call.model;
  LANEWISE_ASSIGN_OR_RETURN(script.given_, CallInput::Read(flags.call));
  LANEWISE_RETURN_IF_ERROR(script.given_.NameFor(model));
  if (AsksForParts(script.given_.view())) {
    if (plan.mode != LoadMode::kVoiceListeners)
      return Invalid("--param: only a voice's listeners read parts; see --streams");
    script.given_.parameters.erase("parts");
  }
  script.description_ = {{"model", model.name()}, {"op", model.op()}};
  LANEWISE_RETURN_IF_ERROR(script.AddInputs(model, flags, plan));
  LANEWISE_RETURN_IF_ERROR(script.PlanCalls(model, flags, plan));
  LANEWISE_ASSIGN_OR_RETURN(const RunResult first, script.FirstCall(client));
  if (!first.outputs.empty() && !first.outputs[0].tensor.shape.empty()) {
    script.usual_samples_ = static_cast<double>(first.outputs[0].tensor.shape.back());
    if (script.description_.contains("sentences")) {
      script.usual_samples_ *= script.description_["sentences"]["mean_ids"].get<double>() /
                               static_cast<double>(script.made_[0]["input"].shape.back());
    }
  }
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
  LANEWISE_ASSIGN_OR_RETURN(const auto shapes, AskedShapes(model, given_, flags.shapes));
  LANEWISE_ASSIGN_OR_RETURN(auto wanted, InputsToMake(model, given_, shapes));
  std::mt19937_64 random(plan.seed);
  LANEWISE_ASSIGN_OR_RETURN(SpeechInputs speech,
                            MakeSpeechInputs(model, flags, plan, shapes, given_, random));
  made_ = std::move(speech.calls);
  utterance_chunks_ = speech.utterance_chunks;

  Report& inputs = description_["inputs"] = Report::object();
  for (const auto& [name, tensor] : given_.tensors) {
    inputs[name] = InputReport(tensor.view(), given_.files[name]);
    call_bytes_ += std::ssize(tensor.bytes);
  }
  if (!made_.empty()) {
    for (const auto& [name, tensor] : made_[0]) {
      wanted.erase(name);
      const Report file = given_.files.contains(name)                   ? Report(given_.files[name])
                          : name == "input" && !flags.sentences.empty() ? Report(flags.sentences)
                                                                        : Report();
      inputs[name] = InputReport(tensor.view(), file);
      if (file.is_null()) inputs[name]["source"] = "config";
      call_bytes_ += std::ssize(tensor.bytes);
    }
    if (made_[0].contains("input"))
      description_["sentences"] = SentencesReport(made_, speech.sentence_form);
  }
  for (const auto& [name, form] : wanted) {
    inputs[name] = InputReport(form, nullptr);
    call_bytes_ += ByteSize(form.dtype, form.shape).value();
  }
  if (made_.empty()) {
    made_.resize(
        wanted.empty() ? 1 : std::clamp<int64_t>(kMostStoredBytes / call_bytes_, 1, kMostVariants));
  }
  for (auto& variant : made_) {
    for (const auto& [name, form] : wanted)
      variant[name] = RandomTensor(form.dtype, form.shape, random);
  }
  return absl::OkStatus();
}

absl::Status Script::PlanCalls(const v1::ModelInfo& model, const ScriptFlags& flags,
                               const LoadPlan& plan) {
  const Report& inputs = description_["inputs"];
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
  length_ = carries_state_ ? kUtteranceCalls
                           : std::ssize(made_) * std::max<int64_t>(std::ssize(heads_), 1);
  if (utterance_chunks_ > 0) length_ = utterance_chunks_;
  if (!carries_state_ && !plan.has_listeners() &&
      (length_ == 1 || length_ * call_bytes_ <= kMostStoredBytes)) {
    for (int64_t i = 0; i < length_; ++i) encoded_.push_back(Encode(model_, CallAt(i)));
  }

  Report parameters = Report::object();
  for (const auto& [name, value] : given_.parameters)
    parameters[name] = std::visit([](const auto& each) { return Report(each); }, value);
  description_.update({{"parameters", parameters},
                       {"one_head", flags.one_head},
                       {"carries_state", carries_state_}});
  if (utterance_chunks_ > 0) description_["utterance_frames"] = length_ * CodesAt(0).shape.back();
  return absl::OkStatus();
}

absl::StatusOr<RunResult> Script::FirstCall(const Client& client) const {
  if (utterance_chunks_ == 0) return client.Run(model_, CallAt(0));
  if (!given_.tensors.empty())
    return Invalid("--input: got ", given_.tensors.begin()->first, ", expected only codes");
  return OpenSequence(client).Feed({CodesAt(0), /*last=*/true});
}

absl::Status Script::ReadAnswer(const RunResult& first, const std::vector<std::string>& files) {
  if (length_ > 1 || !made_[0].empty()) {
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
  const Sequence sequence = OpenSequence(client);  // It opens nothing unless it is fed.
  const auto call = [&](int64_t position) -> absl::StatusOr<RunResult> {
    if (utterance_chunks_ > 0) return sequence.Feed({CodesAt(position), position + 1 == length_});
    return client.Run(model_, CallAt(position, state));
  };
  for (int64_t position = 0; position < length_; ++position) {
    LANEWISE_ASSIGN_OR_RETURN(const RunResult result, call(position));
    state = StateIn(result);
    Answer& answer = answers_.emplace_back();
    for (const NamedTensor& output : result.outputs) answer.emplace_back(DigestOf(output.tensor));
  }
  return absl::OkStatus();
}

RunCall Script::CallAt(int64_t position, absl::string_view state) const {
  RunCall call = given_.view();
  call.default_seed = kFirstFreshSeed + position;  // So that a draw can be verified.
  const int64_t turn = std::max<int64_t>(std::ssize(heads_), 1);
  for (const auto& [name, tensor] : made_[position / turn % made_.size()])
    call.inputs[name] = tensor.view();
  if (!heads_.empty())
    call.inputs["heads"] = TensorView::Of<int32_t>({&heads_[position % turn], 1}, {1});
  if (carries_state_ && position > 0)
    call.inputs["state"] = {DType::kU8, {std::ssize(state)}, state};
  return call;
}

EncodedRequest Script::Request(int64_t position, absl::string_view state) const {
  return encoded_.empty() ? Encode(model_, CallAt(position, state)) : encoded_[position];
}

Sequence Script::OpenSequence(const Client& client) const {
  return client.OpenSequence(model_, given_.fingerprint);
}

TensorView Script::CodesAt(int64_t position) const {
  return made_[position % made_.size()].at("codes").view();
}

std::string Script::StateIn(const RunResult& result) {
  const absl::StatusOr<size_t> found = FindOutput(result.outputs, "state");
  return found.ok() ? result.outputs[*found].tensor.bytes : "";
}

std::optional<std::string> Script::Check(int64_t position, const RunResult& result) const {
  if (answers_.empty()) return std::nullopt;
  const Answer& answer = answers_[position];
  if (answer.size() != result.outputs.size()) return "the number of outputs differs";
  for (size_t i = 0; i < answer.size(); ++i) {
    if (!answer[i] || answer[i] == DigestOf(result.outputs[i].tensor)) continue;
    return absl::StrCat("output ", result.outputs[i].name,
                        " differs, from a model with fingerprint ", result.fingerprint);
  }
  return std::nullopt;
}

}  // namespace lanewise
