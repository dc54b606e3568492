#include <algorithm>

#include "absl/algorithm/container.h"
#include "absl/strings/numbers.h"
#include "client/load/made_inputs.h"
#include "client/parts.h"
#include "kernels/base/quote.h"
#include "kernels/base/status_macros.h"
#include "server/weights/json.h"

namespace lanewise {
namespace {

// Piper's English voices say 30 to 40 ids in a second, so these last from about 3 to 8 s.
constexpr int64_t kFewestMadeIds = 100;
constexpr int64_t kMostMadeIds = 280;
constexpr int64_t kMadeUtterances = 16;
constexpr int64_t kMostMadeValues = 4 << 20;  // In all the calls together.
constexpr int64_t kMostSentenceFileBytes = 4 << 20;

// At 12.5 frames a second, a whole call is 6 s. An utterance is 20 s, so that half of it runs with
// Mimi's attention window full.
constexpr int64_t kWholeCallFrames = 75;
constexpr int64_t kUtteranceFrames = 250;

template <typename T>
Tensor TensorWith(const std::vector<T>& values, Shape shape) {
  Tensor tensor = Tensor::Zeros(DTypeOf<T>(), std::move(shape));
  absl::c_copy(values, tensor.mutable_values<T>().begin());
  return tensor;
}

// Null if the model has no such input of that type and rank.
const v1::TensorInfo* InputSpec(const v1::ModelInfo& model, const char* name, v1::DataType dtype,
                                int rank) {
  for (const v1::TensorInfo& spec : model.inputs()) {
    if (spec.name() == name && spec.dtype() == dtype && spec.shape_size() == rank) return &spec;
  }
  return nullptr;
}

bool HasPiperInputs(const v1::ModelInfo& model) {
  return model.op() == "graph" && InputSpec(model, "input", v1::DATA_TYPE_INT64, 2) != nullptr &&
         InputSpec(model, "input_lengths", v1::DATA_TYPE_INT64, 1) != nullptr;
}

Phonemes PhonemesOf(const v1::ModelInfo& model) {
  Phonemes phonemes;
  if (const auto symbols = NumberProperty(model, "num_symbols"); symbols >= 1)
    phonemes.symbols = std::llround(*symbols);
  const auto text = model.properties().find("phoneme_id_map");
  if (text == model.properties().end()) return phonemes;
  const Json map = Json::parse(text->second, nullptr, /*allow_exceptions=*/false);
  if (!map.is_object()) return phonemes;
  for (const auto& [symbol, ids] : map.items()) {
    for (const Json& id : ids) {
      if (id.is_number_integer()) phonemes.ids[symbol].push_back(id.get<int64_t>());
    }
  }
  return phonemes;
}

absl::StatusOr<Sentences> ReadSentences(const std::string& path, const Phonemes& phonemes) {
  LANEWISE_ASSIGN_OR_RETURN(std::string bytes, ReadSmallFile(path, kMostSentenceFileBytes));
  LANEWISE_ASSIGN_OR_RETURN(const std::string text, DecodeText(std::move(bytes)));
  return ParseSentences(text, phonemes);
}

// The input `input` of each call. `asked` is from --shape, and may be null.
absl::StatusOr<std::vector<Tensor>> MadeUpSentences(const Phonemes& phonemes, const Shape* asked,
                                                    std::mt19937_64& random) {
  if (phonemes.ids.empty() && !phonemes.symbols)
    return Invalid("the voice's config has no phoneme_id_map or num_symbols, so give --sentences");
  if (asked != nullptr && (asked->size() != 2 || (*asked)[0] == 0 || (*asked)[1] == 0))
    return Invalid("--shape: got ", ShapeString(*asked),
                   ", expected sentences x ids, such as 1x200");
  std::vector<Tensor> tensors;
  std::uniform_int_distribution<int64_t> length(kFewestMadeIds, kMostMadeIds);
  for (int64_t made = 0; std::ssize(tensors) < kMadeUtterances && made < kMostMadeValues;) {
    const Shape shape = asked != nullptr ? *asked : Shape{1, length(random)};
    PhonemeIds ids;
    for (int64_t item = 0; item < shape[0]; ++item)
      absl::c_copy(MakeUpSentence(phonemes, shape[1], random), std::back_inserter(ids));
    tensors.push_back(TensorWith(ids, shape));
    made += std::ssize(ids);
  }
  return tensors;
}

// The inputs that go with sentences of this shape. A voice's speakers take turns.
std::map<std::string, Tensor> BesideSentence(const v1::ModelInfo& model, const Shape& shape,
                                             int64_t turn) {
  const int64_t batch = shape[0];
  std::map<std::string, Tensor> inputs;
  inputs["input_lengths"] = TensorWith(std::vector<int64_t>(batch, shape[1]), {batch});
  if (InputSpec(model, "sid", v1::DATA_TYPE_INT64, 1) != nullptr) {
    const int64_t speakers =
        std::max<int64_t>(std::llround(NumberProperty(model, "num_speakers").value_or(1)), 1);
    inputs["sid"] = TensorWith(std::vector<int64_t>(batch, turn % speakers), {batch});
  }
  if (const v1::TensorInfo* spec = InputSpec(model, "scales", v1::DATA_TYPE_F32, 1)) {
    std::vector<float> scales;
    for (const char* key : {"noise_scale", "length_scale", "noise_w"})
      scales.push_back(static_cast<float>(NumberProperty(model, key).value_or(1)));
    if (spec->shape(0) >= 0 && spec->shape(0) < std::ssize(scales)) scales.resize(spec->shape(0));
    inputs["scales"] = TensorWith(scales, {std::ssize(scales)});
  }
  return inputs;
}

absl::StatusOr<SpeechInputs> VoiceInputs(const v1::ModelInfo& model, const ScriptFlags& flags,
                                         const std::map<std::string, Shape>& shapes,
                                         const CallInput& given, std::mt19937_64& random) {
  const auto from_file = given.tensors.find("input");
  const Shape* asked = shapes.contains("input") ? &shapes.at("input") : nullptr;
  if (!flags.sentences.empty() && (from_file != given.tensors.end() || asked != nullptr))
    return Invalid("--sentences: the ids have a file or a shape too");
  SpeechInputs speech;
  const auto add = [&](Tensor ids) {
    speech.calls.push_back(BesideSentence(model, ids.shape, std::ssize(speech.calls)));
    speech.calls.back()["input"] = std::move(ids);
  };
  if (!flags.sentences.empty()) {
    LANEWISE_ASSIGN_OR_RETURN(const Sentences sentences,
                              InContext("--sentences: " + flags.sentences,
                                        ReadSentences(flags.sentences, PhonemesOf(model))));
    speech.sentence_form = sentences.form;
    for (const PhonemeIds& ids : sentences.ids) add(TensorWith(ids, {1, std::ssize(ids)}));
  } else if (from_file == given.tensors.end()) {
    LANEWISE_ASSIGN_OR_RETURN(std::vector<Tensor> sentences,
                              MadeUpSentences(PhonemesOf(model), asked, random));
    for (Tensor& ids : sentences) add(std::move(ids));
  } else if (const Shape& shape = from_file->second.shape; shape.size() == 2 && shape[1] > 0) {
    speech.calls.push_back(BesideSentence(model, shape, 0));
  }
  const auto chosen_by_flags = [&](const auto& input) {
    const std::string& name = input.first;
    return given.tensors.contains(name) || (name != "input" && shapes.contains(name));
  };
  for (auto& call : speech.calls) std::erase_if(call, chosen_by_flags);
  return speech;
}

// With no config there is no telling which ids are valid, or what the scales should be.
absl::Status NeedsVoiceConfig(const v1::ModelInfo& model) {
  const auto error = model.properties().find("config_error");
  return Invalid(Quote(model.name()), " has the inputs of a Piper voice, but ",
                 error == model.properties().end()
                     ? "the server has no config for it"
                     : "the server could not use its config (" + error->second + ")",
                 "; put VOICE.onnx.json beside VOICE.onnx, or give --voice-config or each --input");
}

absl::StatusOr<SpeechInputs> FramesOfFile(const ScriptFlags& flags, CallInput& given) {
  const Tensor codes = std::move(given.tensors.extract("codes").mapped());
  if (codes.shape.size() != 3 || codes.bytes.empty()) {
    return Invalid(given.files["codes"], ": got shape ", ShapeString(codes.shape),
                   ", expected [B, Q, frames], with at least one of each");
  }
  SpeechInputs speech = {.utterance_chunks = flags.utterance_frames.value_or(codes.shape[2])};
  for (int64_t frame = 0; frame < std::min(codes.shape[2], speech.utterance_chunks); ++frame)
    speech.calls.push_back({{"codes", SliceLastAxis(codes, frame, 1)}});
  return speech;
}

absl::StatusOr<SpeechInputs> CodecInputs(const v1::ModelInfo& model, const ScriptFlags& flags,
                                         bool live, const std::map<std::string, Shape>& shapes,
                                         CallInput& given, std::mt19937_64& random) {
  if (given.tensors.contains("codes")) return live ? FramesOfFile(flags, given) : SpeechInputs();
  const auto number = [&](const char* key) {
    return std::max<int64_t>(std::llround(NumberProperty(model, key).value_or(1)), 1);
  };
  const Shape shape = shapes.contains("codes")
                          ? shapes.at("codes")
                          : Shape{1, number("codebooks"), live ? 1 : kWholeCallFrames};
  if (shape.size() != 3 || absl::c_linear_search(shape, 0)) {
    return Invalid("--shape: got ", ShapeString(shape),
                   ", expected signals x codebooks x frames, such as 1x8x1");
  }
  SpeechInputs speech;
  if (live) {
    speech.utterance_chunks =
        std::max<int64_t>(flags.utterance_frames.value_or(kUtteranceFrames) / shape[2], 1);
  }
  const int64_t values = shape[0] * shape[1] * shape[2];
  const int64_t count = std::clamp<int64_t>(
      kMostMadeValues / values, 1,
      live ? std::min(speech.utterance_chunks, kUtteranceFrames) : kMadeUtterances);
  std::uniform_int_distribution<int64_t> code(0, number("codebook_size") - 1);
  for (int64_t i = 0; i < count; ++i) {
    Tensor codes = Tensor::Zeros(DType::kI32, shape);
    for (int32_t& value : codes.mutable_values<int32_t>()) value = code(random);
    speech.calls.push_back({{"codes", std::move(codes)}});
  }
  return speech;
}

}  // namespace

std::optional<double> NumberProperty(const v1::ModelInfo& model, const std::string& key) {
  const auto text = model.properties().find(key);
  double number = 0;
  if (text == model.properties().end() || !absl::SimpleAtod(text->second, &number))
    return std::nullopt;
  return number;
}

absl::StatusOr<SpeechInputs> MakeSpeechInputs(const v1::ModelInfo& model, const ScriptFlags& flags,
                                              const LoadPlan& plan,
                                              const std::map<std::string, Shape>& shapes,
                                              CallInput& given, std::mt19937_64& random) {
  if (!HasPiperInputs(model) && !flags.sentences.empty()) {
    return Invalid("--sentences: ", Quote(model.name()),
                   " lacks a Piper voice's inputs, which are input and input_lengths");
  }
  if (model.op() == "codec")
    return CodecInputs(model, flags, plan.mode == LoadMode::kCodecListeners, shapes, given, random);
  if (!HasPiperInputs(model)) return SpeechInputs();
  if (model.properties().contains("length_scale"))
    return VoiceInputs(model, flags, shapes, given, random);
  if (given.tensors.contains("input") && flags.sentences.empty()) return SpeechInputs();
  return NeedsVoiceConfig(model);
}

}  // namespace lanewise
