#include "client/cli/suggest.h"

#include <algorithm>
#include <cstring>
#include <set>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "kernels/base/status_macros.h"
#include "server/models/codec/model.h"
#include "server/models/load/manifest.h"
#include "server/models/predictor/model.h"
#include "server/weights/json.h"
#include "server/weights/torch_names.h"

namespace lanewise {
namespace {

struct KnownHeads {
  const char* ending;  // The end of the tensor's name: the whole of it, or what follows a dot.
  size_t rank;
  const char* name;
  const char* source;
  const char* layout = nullptr;
  // For a fused [H * V, D] tensor: a pattern that matches one other tensor for each head, which
  // gives H.
  const char* counted_by = nullptr;
  // Another tensor that the file must have, if the name alone is too common to tell the model by.
  const char* only_beside = nullptr;
};

// A tensor is taken for the first row that it matches.
constexpr KnownHeads kKnownHeads[] = {
    {"code_predictor.lm_head.*.weight", 2, "codes", "Qwen3-TTS's code predictor heads"},
    {"codec_head.weight", 2, "first_code", "Qwen3-TTS's head for code 0"},
    {"audio_head", 3, "codes", "CSM's audio heads", "HDV"},
    {"codebooks_head.weight", 3, "codes", "CSM's audio heads", "HDV"},
    {"codebook0_head.weight", 2, "first_code", "CSM's head for code 0"},
    {"lm_head.weight", 2, "first_code", "CSM's head for code 0", nullptr, nullptr,
     "depth_decoder.codebooks_head.weight"},
    {"linears.*.weight", 2, "codes", "Moshi's or MusicGen's heads"},
    {"text_linear.weight", 2, "text", "Moshi's text head"},
    {"logits_dense.weight", 3, "codes", "Dia's heads", "DHV"},
    {"lm_heads.*.weight", 2, "codes", "Parler's or MusicGen's heads"},
    {"lm_heads.weight", 2, "codes", "Parler's fused heads", nullptr,
     "model.decoder.embed_tokens.*.weight"},
    {"lm_head.*.weight", 2, "codes", "numbered heads"},
    {"heads.*.weight", 2, "codes", "numbered heads"},
    {"lm_head.weight", 2, "lm_head", "a language model's head"},
};

// These are tried only if the file has no known head. A head that is tied to an embedding is saved
// under the embedding's name alone.
constexpr KnownHeads kTiedHeads[] = {
    {"wte.weight", 2, "lm_head", "an embedding, taken for a tied head"},
    {"embed_tokens.weight", 2, "lm_head", "an embedding, taken for a tied head"},
};

bool HoldsFloats(const StoredTensor& tensor) { return tensor.FloatType().ok(); }

// Returns what comes before the known ending in `name`, if it matches. A prefix with a number in it
// belongs to a layer, so that tensor is not a head.
std::optional<std::string> PrefixOf(const std::string& name, const KnownHeads& known) {
  absl::string_view prefix = name;
  if (!absl::ConsumeSuffix(&prefix, absl::StrReplaceAll(known.ending, {{"*", "0"}})) ||
      (!prefix.empty() && prefix.back() != '.')) {
    return std::nullopt;
  }
  for (size_t i = 1; i < prefix.size(); ++i) {
    if (prefix[i - 1] == '.' && absl::ascii_isdigit(prefix[i])) return std::nullopt;
  }
  return std::string(prefix);
}

void AddBias(const Checkpoint& checkpoint, absl::string_view weight, Report& options) {
  if (!absl::ConsumeSuffix(&weight, "weight")) return;
  const std::string bias = absl::StrCat(weight, "bias");
  if (checkpoint.Has(absl::StrReplaceAll(bias, {{"*", "0"}}))) options["bias"] = bias;
}

Suggestion Describe(const Checkpoint& checkpoint, const std::string& prefix,
                    const KnownHeads& known) {
  const std::string weight = prefix + known.ending;
  Suggestion heads = {known.name, "heads", {{"weight", weight}}, known.source};
  AddBias(checkpoint, weight, heads.options);
  if (known.layout != nullptr) heads.options["layout"] = known.layout;
  if (known.counted_by == nullptr) return heads;
  if (const auto each = checkpoint.Find(prefix + known.counted_by); each.ok()) {
    heads.options["count"] = each->size();
  } else {
    heads.note += "; the file does not say how many, so add \"count\"";
  }
  return heads;
}

std::vector<Suggestion> Match(const Checkpoint& checkpoint, absl::Span<const KnownHeads> table) {
  std::vector<Suggestion> found;
  std::set<std::string> taken;
  std::map<std::string, int> uses;
  for (const KnownHeads& known : table) {
    for (const auto& [name, tensor] : checkpoint.tensors()) {
      if (tensor.shape.size() != known.rank || !HoldsFloats(tensor)) continue;
      const std::optional<std::string> prefix = PrefixOf(name, known);
      if (!prefix) continue;
      if (known.only_beside != nullptr && !checkpoint.Has(*prefix + known.only_beside)) continue;
      if (!taken.insert(name).second) continue;
      found.push_back(Describe(checkpoint, *prefix, known));
      if (const int use = ++uses[known.name]; use > 1)
        absl::StrAppend(&found.back().name, "_", use);
    }
  }
  return found;
}

bool IsNamedAsHeads(const std::string& name) {
  return absl::c_any_of(kKnownHeads,
                        [&](const KnownHeads& known) { return PrefixOf(name, known).has_value(); });
}

// An embedding is no head if the model has one of its own, such as in a type that no op reads.
bool MayHaveTiedHead(const Checkpoint& checkpoint) {
  for (const auto& [name, tensor] : checkpoint.tensors()) {
    if (IsNamedAsHeads(name) || absl::StrContains(name, "lm_head.")) return false;
  }
  const auto config = ReadJsonFile(checkpoint.path().parent_path() / "config.json");
  constexpr char kKey[] = "tie_word_embeddings";
  return !config.ok() || !config->contains(kKey) || (*config)[kKey] != Json(false);
}

}  // namespace

std::vector<const StoredTensor*> InNaturalOrder(const Checkpoint& checkpoint) {
  std::vector<const StoredTensor*> tensors;
  for (const auto& [name, tensor] : checkpoint.tensors()) tensors.push_back(&tensor);
  std::stable_sort(tensors.begin(), tensors.end(), [](const auto* a, const auto* b) {
    return strverscmp(a->name.c_str(), b->name.c_str()) < 0;
  });
  return tensors;
}

absl::StatusOr<std::vector<Suggestion>> SuggestHeads(const Checkpoint& checkpoint) {
  if (checkpoint.is_npy()) {
    const StoredTensor& tensor = checkpoint.tensors().begin()->second;
    if (!HoldsFloats(tensor) || tensor.shape.size() < 2 || tensor.shape.size() > 3)
      return std::vector<Suggestion>();
    return std::vector<Suggestion>{
        {"codes", "heads", Report::object(), "one array, taken for [V, D] or [H, V, D] heads"}};
  }
  for (const auto& [name, tensor] : checkpoint.tensors()) {
    const std::optional<Reparametrised> whole = WeightWithPart(checkpoint.tensors(), name);
    if (whole && IsNamedAsHeads(whole->weight))
      return Invalid(checkpoint.path().string(), ": ", whole->problem);
  }
  std::vector<Suggestion> found = Match(checkpoint, kKnownHeads);
  return found.empty() && MayHaveTiedHead(checkpoint) ? Match(checkpoint, kTiedHeads) : found;
}

void SuggestPredictor(const Checkpoint& checkpoint, std::vector<Suggestion>& models) {
  if (models.empty()) return;  // A predictor has heads.
  const std::filesystem::path folder = checkpoint.path().parent_path();
  std::filesystem::path file;
  std::error_code ignored;
  const std::optional<PredictorFamily> family = PredictorIn(checkpoint);
  if (checkpoint.Has("audio_head") && checkpoint.Has("decoder.norm.scale")) {
    // CSM is published in both forms, in one folder.
    file = folder / "transformers.safetensors.index.json";
    if (!exists(file, ignored)) {
      models[0].note +=
          "; for whole frames, use the weights as the transformers library saves them";
      return;
    }
  } else if (!family) {
    return;
  }
  if (!exists(folder / "config.json", ignored)) {
    models[0].note += "; for whole frames, put the model's config.json beside its weights";
    return;
  }
  const bool qwen = family == PredictorFamily::kQwen3Tts;
  models.insert(models.begin(),
                {"frame", "predictor", Report::object(),
                 qwen ? "Qwen3-TTS's code predictor" : "CSM's depth decoder", file});
}

void SuggestCodec(const Checkpoint& checkpoint, std::vector<Suggestion>& models) {
  const std::filesystem::path folder = checkpoint.path().parent_path();
  if (HoldsCodec(checkpoint)) {
    std::error_code ignored;
    models.push_back({ModelNameOf(checkpoint.path()), "codec", Report::object(),
                      exists(folder / "config.json", ignored)
                          ? "a codec's decoder, from codes to audio"
                          : "a codec's decoder; put its config.json beside its weights"});
  } else if (const auto beside = Checkpoint::Open(folder / "speech_tokenizer");
             beside.ok() && HoldsCodec(*beside)) {
    models.push_back(
        {"codec", "codec", Report::object(), "its codec, from codes to audio", beside->path()});
  }
}

}  // namespace lanewise
