#include "client/load/sentences.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "kernels/base/quote.h"
#include "kernels/base/status_macros.h"
#include "server/weights/json.h"

namespace lanewise {
namespace {

// Piper's marks for a sentence's start, for the gap after each symbol, and for its end.
constexpr char kStartMark[] = "^";
constexpr char kGapMark[] = "_";
constexpr char kEndMark[] = "$";

// So that a list will do as Python, JSON or a spreadsheet writes it.
constexpr char kBetweenIds[] = " \t,;[]\"";

// Adds nothing for a symbol that the voice lacks.
void AppendSymbol(const Phonemes& phonemes, const std::string& symbol, PhonemeIds& ids) {
  const auto found = phonemes.ids.find(symbol);
  if (found == phonemes.ids.end()) return;
  ids.insert(ids.end(), found->second.begin(), found->second.end());
  if (symbol != kGapMark && symbol != kEndMark) AppendSymbol(phonemes, kGapMark, ids);
}

// The code points of UTF-8 text.
std::vector<std::string> SymbolsIn(absl::string_view text) {
  std::vector<std::string> symbols;
  for (const char byte : text) {
    const bool continues = (byte & 0xC0) == 0x80;
    if (!continues || symbols.empty()) symbols.emplace_back();
    symbols.back() += byte;
  }
  return symbols;
}

absl::StatusOr<PhonemeIds> IdsOfNumbers(absl::string_view line, const Phonemes& phonemes) {
  const int64_t last = phonemes.symbols.value_or(INT32_MAX) - 1;
  PhonemeIds ids;
  for (const absl::string_view word :
       absl::StrSplit(line, absl::ByAnyChar(kBetweenIds), absl::SkipEmpty())) {
    // NumPy and spreadsheets may write a whole number as a float.
    double id = 0;
    if (!absl::SimpleAtod(word, &id) || !(id >= 0 && id <= last) || id != std::floor(id))
      return Invalid("got ", Quote(word), ", expected an id from 0 to ", last);
    ids.push_back(static_cast<int64_t>(id));
  }
  return ids;
}

absl::StatusOr<PhonemeIds> IdsOfSymbols(absl::string_view line, SentenceForm form,
                                        const Phonemes& phonemes) {
  if (!IsUtf8(std::string(line)) || absl::StrContains(line, '\0'))
    return Invalid("is not UTF-8; save the file as that");
  if (phonemes.ids.empty())
    return Invalid("got ", Quote(line), ", expected ids, since the voice has no phoneme_id_map");
  const bool text = form == SentenceForm::kText;
  const std::vector<std::string> symbols = SymbolsIn(text ? absl::AsciiStrToLower(line) : line);
  // Text has stray signs that no voice knows, but it must be mostly in the voice's alphabet.
  size_t may_skip = text ? symbols.size() / 2 : 0;
  PhonemeIds ids;
  AppendSymbol(phonemes, kStartMark, ids);
  for (const std::string& symbol : symbols) {
    if (!phonemes.ids.contains(symbol) && may_skip-- == 0) {
      return Invalid("the voice has no phoneme \"", absl::Utf8SafeCHexEscape(symbol),
                     "\"; expected ids, or phonemes as `espeak-ng -q --ipa` makes them from text");
    }
    AppendSymbol(phonemes, symbol, ids);
  }
  AppendSymbol(phonemes, kEndMark, ids);
  return ids;
}

SentenceForm FormOfLines(const std::map<int64_t, absl::string_view>& lines) {
  int64_t digits = 0;
  int64_t letters = 0;
  bool ipa = false;
  for (const auto& [number, line] : lines) {
    for (const unsigned char byte : line) {
      digits += absl::ascii_isdigit(byte) ? 1 : 0;
      letters += absl::ascii_isalpha(byte) || byte >= 0x80 ? 1 : 0;
      // In UTF-8 these start U+0240 to U+02FF, which has IPA's own letters and its stress marks.
      ipa |= byte >= 0xC9 && byte <= 0xCB;
    }
  }
  if (digits > letters) return SentenceForm::kIds;
  return ipa ? SentenceForm::kPhonemes : SentenceForm::kText;
}

// Those of `wanted` that the voice has or, if it has none of them, all its symbols.
std::vector<std::string> SoundsAmong(const Phonemes& phonemes, absl::string_view wanted) {
  std::vector<std::string> sounds = SymbolsIn(wanted);
  std::erase_if(sounds, [&](const std::string& each) { return !phonemes.ids.contains(each); });
  if (!sounds.empty()) return sounds;
  for (const auto& [symbol, ids] : phonemes.ids) sounds.push_back(symbol);
  return sounds;
}

}  // namespace

absl::StatusOr<Sentences> ParseSentences(absl::string_view text, const Phonemes& phonemes) {
  const std::string plain = absl::StrReplaceAll(text, {{"\r\n", "\n"}, {"\r", "\n"}});
  std::map<int64_t, absl::string_view> lines;  // By their numbers.
  int64_t count = 0;
  for (absl::string_view line : absl::StrSplit(plain, '\n')) {
    ++count;
    line = absl::StripAsciiWhitespace(line);
    if (line.find_first_not_of(kBetweenIds) != absl::string_view::npos && line != "#" &&
        !absl::StartsWith(line, "# "))
      lines[count] = line;
  }
  if (lines.empty()) return Invalid("has no sentence");
  Sentences sentences = {FormOfLines(lines)};
  for (const auto& [number, line] : lines) {
    LANEWISE_ASSIGN_OR_RETURN(sentences.ids.emplace_back(),
                              InContext(absl::StrCat("line ", number),
                                        sentences.form == SentenceForm::kIds
                                            ? IdsOfNumbers(line, phonemes)
                                            : IdsOfSymbols(line, sentences.form, phonemes)));
  }
  return sentences;
}

PhonemeIds MakeUpSentence(const Phonemes& phonemes, int64_t length, std::mt19937_64& random) {
  PhonemeIds ids;
  if (phonemes.ids.empty()) {
    while (std::ssize(ids) < length) ids.push_back(random() % *phonemes.symbols);
    return ids;
  }
  const std::vector<std::string> consonants = SoundsAmong(phonemes, "bdfklmnnpssttvz");
  const std::vector<std::string> vowels = SoundsAmong(phonemes, "aeiouəəɪɛ");
  const auto append_any = [&](const std::vector<std::string>& sounds) {
    AppendSymbol(phonemes, sounds[random() % sounds.size()], ids);
  };
  AppendSymbol(phonemes, kStartMark, ids);
  while (std::ssize(ids) < length) {
    // A word of one or two syllables, with the stress on the first.
    const uint64_t syllables = 1 + random() % 2;
    for (uint64_t i = 0; i < syllables; ++i) {
      append_any(consonants);
      if (i == 0) AppendSymbol(phonemes, "ˈ", ids);
      append_any(vowels);
    }
    if (random() % 2 == 0) append_any(consonants);
    AppendSymbol(phonemes, " ", ids);
  }
  PhonemeIds ending;
  AppendSymbol(phonemes, ".", ending);
  AppendSymbol(phonemes, kEndMark, ending);
  ids.resize(length);
  if (ending.size() < ids.size()) std::copy_backward(ending.begin(), ending.end(), ids.end());
  return ids;
}

}  // namespace lanewise
