// Sentences for a Piper voice, as the ids that it takes: from a file, or made up.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace lanewise {

using PhonemeIds = std::vector<int64_t>;

// What a voice's config says of its ids.
struct Phonemes {
  std::map<std::string, PhonemeIds> ids;          // By symbol. Empty if the config has no map.
  std::optional<int64_t> symbols = std::nullopt;  // Every id is below this.
};

enum class SentenceForm {
  kIds,       // They are sent as they are.
  kPhonemes,  // They get Piper's marks for the start, the gaps and the end.
  // Its letters stand in for phonemes. That sounds wrong, but is about as long, so as much work.
  kText,
};

struct Sentences {
  SentenceForm form;
  std::vector<PhonemeIds> ids = {};
};

// A sentence on each line that is not blank or a comment. They are all ids if they have more digits
// than letters, or else phonemes if they have any letter that only IPA has. Errors name the line.
absl::StatusOr<Sentences> ParseSentences(absl::string_view text, const Phonemes& phonemes);

// `length` ids of words that mean nothing, but take about as long to say as real ones. With no map
// to find common sounds in, the ids are any below `symbols`, so it needs one or the other.
PhonemeIds MakeUpSentence(const Phonemes& phonemes, int64_t length, std::mt19937_64& random);

}  // namespace lanewise
