#include "server/weights/json.h"

#include <cstring>
#include <locale>
#include <set>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "kernels/base/quote.h"
#include "kernels/base/status_macros.h"

namespace lanewise {
namespace {

// Checks the depth and the keys without building anything. The library's own callback parser is
// quadratic on wide objects.
class Checker : public nlohmann::detail::json_sax_acceptor<Json> {
 public:
  bool start_object(size_t /*size*/) { return Enter(); }
  bool start_array(size_t /*size*/) { return Enter(); }
  bool end_object() { return Leave(); }
  bool end_array() { return Leave(); }

  bool key(const std::string& name) {
    if (!keys_.back().insert(name).second)
      status_ = Invalid("the key ", Quote(name), " is given twice");
    return status_.ok();
  }

  bool parse_error(size_t /*position*/, const std::string& /*token*/, const std::exception& error) {
    // "[json.exception.parse_error.101] parse error at line 1, column 2: ...; last read: '...'"
    const std::pair<absl::string_view, absl::string_view> parts =
        absl::StrSplit(error.what(), absl::MaxSplits("] ", 1));
    status_ = Invalid("is not valid JSON: ", absl::Utf8SafeCHexEscape(parts.second.substr(0, 300)));
    return false;
  }

  const absl::Status& status() const { return status_; }

 private:
  bool Enter() {
    keys_.emplace_back();
    if (keys_.size() > kMaxJsonDepth)
      status_ = Invalid("nests deeper than ", kMaxJsonDepth, " levels");
    return status_.ok();
  }
  bool Leave() {
    keys_.pop_back();
    return true;
  }

  std::vector<std::set<std::string>> keys_;
  absl::Status status_;
};

// `text` starts with a byte order mark. iconv is not used, because it loads a module at run time,
// which the images and wheels do not have.
absl::StatusOr<std::string> FromUtf16(const std::string& text) {
  std::u16string units(text.size() / 2, 0);
  std::memcpy(units.data(), text.data(), 2 * units.size());
  if (units[0] != u'\uFEFF') {
    for (char16_t& unit : units) unit = __builtin_bswap16(unit);
  }
  std::u8string utf8(3 * units.size(), 0);
  const char16_t* const end = units.data() + units.size();
  const char16_t* read_to = nullptr;
  char8_t* written_to = nullptr;
  std::mbstate_t state = {};
  std::use_facet<std::codecvt<char16_t, char8_t, std::mbstate_t>>(std::locale::classic())
      .out(state, units.data() + 1, end, read_to, utf8.data(), utf8.data() + utf8.size(),
           written_to);
  if (read_to != end || text.size() % 2 != 0)
    return Invalid("is not valid UTF-16; save it as UTF-8");
  return std::string(utf8.data(), written_to);
}

}  // namespace

absl::StatusOr<Json> ParseJson(absl::string_view text) {
  Checker checker;
  if (!Json::sax_parse(text.begin(), text.end(), &checker)) return checker.status();
  return Json::parse(text.begin(), text.end());
}

absl::StatusOr<Json> ReadJsonFile(const std::filesystem::path& path) {
  LANEWISE_ASSIGN_OR_RETURN(const auto file, File::Open(path));
  return ReadJsonFile(*file);
}

absl::StatusOr<Json> ReadJsonFile(const File& file) {
  LANEWISE_RETURN_IF_ERROR(file.CheckNotImpostor());
  if (file.size() > kMaxJsonBytes) {
    return Invalid("has ", file.size(), " bytes, expected JSON of at most ", kMaxJsonBytes);
  }
  LANEWISE_ASSIGN_OR_RETURN(std::string text, file.ReadStart(file.size()));
  LANEWISE_ASSIGN_OR_RETURN(text, DecodeText(std::move(text)));
  return ParseJson(text);
}

absl::StatusOr<std::string> DecodeText(std::string bytes) {
  if (absl::StartsWith(bytes, "\xFF\xFE") || absl::StartsWith(bytes, "\xFE\xFF"))
    return FromUtf16(bytes);
  if (absl::StartsWith(bytes, "\xEF\xBB\xBF")) bytes.erase(0, 3);
  return bytes;
}

bool IsUtf8(const std::string& text) {
  try {
    return !Json(text).dump().empty();
  } catch (const Json::type_error&) {
    return false;
  }
}

std::string DescribeJson(const Json& json) {
  if (json.is_string()) return Quote(json.get<std::string>());
  return json.is_primitive() ? json.dump() : absl::StrCat("an ", json.type_name());
}

}  // namespace lanewise
