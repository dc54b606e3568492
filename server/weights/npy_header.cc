#include <algorithm>
#include <cstring>
#include <iterator>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "kernels/base/quote.h"
#include "kernels/base/sizes.h"
#include "kernels/base/status_macros.h"
#include "server/weights/npy.h"

namespace lanewise {
namespace {

constexpr int64_t kMaxHeaderBytes = 65535;

// In the order of DType.
constexpr const char* kTypeCodes[] = {"f4", "f2", "V2", "f8", "i1", "i2", "i4",
                                      "i8", "u1", "u2", "u4", "u8", "b1"};
static_assert(std::size(kTypeCodes) == kDTypeCount);

// What follows `'key':` in `dict`, whose quotes are all single.
absl::StatusOr<absl::string_view> ValueOf(absl::string_view dict, absl::string_view key) {
  const size_t at = dict.find(absl::StrCat("'", key, "'"));
  const size_t colon = dict.find(':', at);
  if (colon == absl::string_view::npos) return Invalid("the npy header lacks '", key, "'");
  return absl::StripLeadingAsciiWhitespace(dict.substr(colon + 1));
}

absl::Status ReadType(absl::string_view value, NpyHeader& header) {
  if (!absl::ConsumePrefix(&value, "'")) return Invalid("holds records, expected plain numbers");
  const absl::string_view descr = value.substr(0, value.find('\''));
  absl::string_view code = descr;
  header.big_endian = absl::StartsWith(code, ">");
  if (code.find_first_of("<>|=") == 0) code.remove_prefix(1);
  for (int i = 0; i < kDTypeCount; ++i) {
    header.dtype = static_cast<DType>(i);
    if (code == kTypeCodes[i]) return absl::OkStatus();
  }
  return Invalid("got dtype ", Quote(descr), code == "O" ? " (pickled objects)" : "",
                 ", expected floats, integers or bools of at most 64 bits");
}

absl::StatusOr<Shape> ReadShape(absl::string_view value) {
  const size_t end = value.find(')');
  const auto refuse = [&] { return Invalid("got shape ", Quote(value), ", expected a tuple"); };
  if (!absl::StartsWith(value, "(") || end == absl::string_view::npos) return refuse();
  Shape shape;
  for (const absl::string_view axis :
       absl::StrSplit(value.substr(1, end - 1), ',', absl::SkipWhitespace())) {
    // Python 2 wrote long integers as "3L".
    if (!absl::SimpleAtoi(absl::StripSuffix(axis, "L"), &shape.emplace_back())) return refuse();
  }
  return shape;
}

}  // namespace

absl::StatusOr<NpyHeader> ReadNpyHeader(const File& file) {
  LANEWISE_ASSIGN_OR_RETURN(const std::string start, file.ReadStart(12));
  if (!absl::StartsWith(start, kNpyMagic)) {
    return Invalid("is not an npy file: it starts with ", Quote(start));
  }
  LANEWISE_RETURN_IF_ERROR(file.CheckHolds(12));
  const int version = static_cast<uint8_t>(start[6]);
  if (version < 1 || version > 3) return Invalid("got npy version ", version, ", expected 1 to 3");
  const int64_t length_bytes = version == 1 ? 2 : 4;
  int64_t length = 0;
  std::memcpy(&length, &start[8], length_bytes);
  if (length > kMaxHeaderBytes) {
    return Invalid("the npy header claims ", length, " bytes, expected at most ", kMaxHeaderBytes);
  }
  NpyHeader header;
  header.data_start = 8 + length_bytes + length;
  LANEWISE_RETURN_IF_ERROR(file.CheckHolds(header.data_start));
  std::string dict(length, '\0');
  LANEWISE_RETURN_IF_ERROR(file.Read(8 + length_bytes, length, dict.data()));
  std::replace(dict.begin(), dict.end(), '"', '\'');

  LANEWISE_ASSIGN_OR_RETURN(const absl::string_view descr, ValueOf(dict, "descr"));
  LANEWISE_RETURN_IF_ERROR(ReadType(descr, header));
  LANEWISE_ASSIGN_OR_RETURN(const absl::string_view order, ValueOf(dict, "fortran_order"));
  header.fortran_order = absl::StartsWith(order, "True");
  if (!header.fortran_order && !absl::StartsWith(order, "False")) {
    return Invalid("got fortran_order ", Quote(order), ", expected True or False");
  }
  LANEWISE_ASSIGN_OR_RETURN(const absl::string_view shape, ValueOf(dict, "shape"));
  LANEWISE_ASSIGN_OR_RETURN(header.shape, ReadShape(shape));
  return header;
}

std::string FormatNpyHeader(DType dtype, const Shape& shape) {
  std::string dict =
      absl::StrCat("{'descr': '", DTypeSize(dtype) == 1 ? "|" : "<",
                   kTypeCodes[static_cast<int>(dtype)], "', 'fortran_order': False, 'shape': (",
                   absl::StrJoin(shape, ", "), shape.size() == 1 ? ",), }" : "), }");
  constexpr int64_t kPrefix = 10;
  const int64_t length = RoundUp(kPrefix + std::ssize(dict) + 1, 64) - kPrefix;
  dict.resize(length, ' ');
  dict.back() = '\n';
  const std::string version_and_length = {1, 0, static_cast<char>(length & 255),
                                          static_cast<char>(length >> 8)};
  return kNpyMagic + version_and_length + dict;
}

}  // namespace lanewise
