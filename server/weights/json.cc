#include "server/weights/json.h"

#include <iconv.h>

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

absl::StatusOr<std::string> FromUtf16(std::string text) {
  iconv_t converter = iconv_open("UTF-8", "UTF-16");
  if (reinterpret_cast<intptr_t>(converter) == -1) return Invalid("is UTF-16; save it as UTF-8");
  std::string utf8(2 * text.size(), '\0');
  char* from = text.data();
  char* to = utf8.data();
  size_t unread = text.size();
  size_t room = utf8.size();
  iconv(converter, &from, &unread, &to, &room);
  iconv_close(converter);
  if (unread != 0) return Invalid("is not valid UTF-16; save it as UTF-8");
  utf8.resize(utf8.size() - room);
  return utf8;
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
    return FromUtf16(std::move(bytes));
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
