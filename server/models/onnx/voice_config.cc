#include <cmath>
#include <optional>

#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"
#include "kernels/base/quote.h"
#include "kernels/base/status_macros.h"
#include "server/models/onnx/model.h"
#include "server/weights/file_watch.h"
#include "server/weights/json.h"

namespace lanewise {
namespace {

// Published configs have up to 20 KB, and their maps about 2 KB. Every listing carries the map.
constexpr int64_t kMostVoiceConfigBytes = 4 << 20;
constexpr size_t kMostPhonemeMapBytes = 64 << 10;
constexpr double kMostVoiceSymbols = 1e9;

struct VoiceNumber {
  const char* section;  // Empty for the top level.
  const char* key;
  double least;
  double most;
  bool whole;
  std::optional<double> usual;  // What Piper takes if the key is absent.
};

constexpr VoiceNumber kVoiceNumbers[] = {
    {"audio", "sample_rate", 1, 1e7, true, std::nullopt},
    {"", "num_symbols", 1, kMostVoiceSymbols, true, std::nullopt},
    {"", "num_speakers", 0, 1e9, true, 1},
    {"inference", "noise_scale", 0, 1e3, false, 0.667},
    {"inference", "length_scale", 1e-3, 1e3, false, 1},
    {"inference", "noise_w", 0, 1e3, false, 0.8},
};

// Null if `object` is null or lacks the key, or the key's value is JSON's null.
const Json* VoiceEntry(const Json* object, const char* key) {
  if (object == nullptr || !object->contains(key)) return nullptr;
  const Json& value = object->at(key);
  return value.is_null() ? nullptr : &value;
}

absl::StatusOr<double> VoiceNumberIn(const Json& value, double least, double most, bool whole) {
  const double number = value.is_number() ? value.get<double>() : NAN;
  if (number >= least && number <= most && (!whole || number == std::floor(number))) return number;
  return Invalid("got ", DescribeJson(value), ", expected a ", whole ? "whole " : "",
                 absl::StrFormat("number from %.10g to %.10g", least, most));
}

absl::StatusOr<std::string> PhonemeMapText(const Json& map, double symbols) {
  if (!map.is_object()) return Invalid("got ", DescribeJson(map), ", expected an object");
  Json checked = Json::object();
  for (const auto& [phoneme, ids] : map.items()) {
    if (!ids.is_array() || ids.empty())
      return Invalid(Quote(phoneme), ": got ", DescribeJson(ids), ", expected a list of ids");
    for (const Json& id : ids) {
      LANEWISE_ASSIGN_OR_RETURN(
          const double number,
          InContext(Quote(phoneme), VoiceNumberIn(id, 0, symbols - 1, /*whole=*/true)));
      checked[phoneme].push_back(static_cast<int64_t>(number));
    }
  }
  std::string text = checked.dump();
  if (text.size() <= kMostPhonemeMapBytes) return text;
  return Invalid("has ", text.size(), " bytes, expected at most ", kMostPhonemeMapBytes);
}

}  // namespace

absl::StatusOr<std::map<std::string, std::string>> ReadVoiceConfig(
    const std::filesystem::path& path) {
  LANEWISE_ASSIGN_OR_RETURN(const auto file, File::Open(path));
  if (file->size() > kMostVoiceConfigBytes)
    return Invalid("has ", file->size(), " bytes, expected at most ", kMostVoiceConfigBytes);
  LANEWISE_ASSIGN_OR_RETURN(const Json config, ReadJsonFile(*file));

  std::map<std::string, std::string> properties;
  for (const auto& [section, key, least, most, whole, usual] : kVoiceNumbers) {
    const bool nested = *section != '\0';
    const Json* object = nested ? VoiceEntry(&config, section) : &config;
    if (object != nullptr && !object->is_object())
      return Invalid(section, nested ? ": " : "", "got ", DescribeJson(*object),
                     ", expected an object");
    std::optional<double> number = usual;
    if (const Json* value = VoiceEntry(object, key)) {
      LANEWISE_ASSIGN_OR_RETURN(number, InContext(absl::StrCat(section, nested ? "." : "", key),
                                                  VoiceNumberIn(*value, least, most, whole)));
    }
    if (number) properties[key] = absl::StrFormat("%.10g", *number);
  }
  if (!properties.contains("sample_rate")) return Invalid("audio.sample_rate: missing");
  if (const Json* map = VoiceEntry(&config, "phoneme_id_map")) {
    const Json* symbols = VoiceEntry(&config, "num_symbols");
    LANEWISE_ASSIGN_OR_RETURN(
        properties["phoneme_id_map"],
        InContext("phoneme_id_map", PhonemeMapText(*map, symbols != nullptr ? symbols->get<double>()
                                                                            : kMostVoiceSymbols)));
  }
  return properties;
}

std::map<std::string, std::string> VoicePropertiesOf(const OnnxSource& source) {
  if (!source.path) return {};
  const std::filesystem::path path = source.path->string() + ".json";
  std::error_code ignored;
  if (!exists(symlink_status(path, ignored))) return {};
  // This hides the file from the load's own watch, which would fail the load if it changed.
  const ScopedFileWatch unconfirmed;
  const auto properties = InContext(path.filename().string(), ReadVoiceConfig(path));
  if (properties.ok()) return *properties;
  // The message may quote the file, and a listing with anything but UTF-8 cannot be read.
  const std::string problem(properties.status().message());
  return {{"config_error", IsUtf8(problem) ? problem : absl::CHexEscape(problem)}};
}

}  // namespace lanewise
