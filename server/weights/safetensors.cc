#include "server/weights/safetensors.h"

#include <algorithm>
#include <cstring>
#include <iterator>
#include <limits>
#include <map>

#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "kernels/base/quote.h"
#include "kernels/base/status_macros.h"
#include "server/weights/json.h"

namespace lanewise {
namespace {

constexpr int64_t kLengthBytes = 8;
// In the metadata, this and a tensor's name is the key of StoredTensor::record.
constexpr char kRecordPrefix[] = "lanewise:";

// In the order of DType.
constexpr const char* kDTypeNames[] = {"F32", "F16", "BF16", "F64", "I8",  "I16", "I32",
                                       "I64", "U8",  "U16",  "U32", "U64", "BOOL"};
static_assert(std::size(kDTypeNames) == kDTypeCount);

absl::StatusOr<Shape> ReadSizes(const Json& entry, const char* key) {
  const auto refuse = [&] {
    return Invalid("expected \"", key, "\" to be a list of non-negative integers");
  };
  const auto list = entry.find(key);
  if (list == entry.end() || !list->is_array()) return refuse();
  Shape sizes;
  for (const Json& size : *list) {
    if (!size.is_number_unsigned() ||
        size.get<uint64_t>() > std::numeric_limits<int64_t>::max() / 2) {
      return refuse();
    }
    sizes.push_back(size.get<int64_t>());
  }
  return sizes;
}

absl::StatusOr<StoredTensor> ReadEntry(const Json& entry, const std::shared_ptr<const File>& file,
                                       int64_t data_start) {
  const auto dtype = entry.find("dtype");
  if (dtype == entry.end() || !dtype->is_string()) return Invalid("expected a \"dtype\"");
  StoredTensor tensor;
  tensor.dtype_name = Quote(dtype->get<std::string>());
  for (int i = 0; i < kDTypeCount; ++i) {
    if (*dtype != kDTypeNames[i]) continue;
    tensor.dtype = static_cast<DType>(i);
    tensor.dtype_name = DTypeName(*tensor.dtype);
  }
  LANEWISE_ASSIGN_OR_RETURN(tensor.shape, ReadSizes(entry, "shape"));
  LANEWISE_ASSIGN_OR_RETURN(const Shape range, ReadSizes(entry, "data_offsets"));
  if (range.size() != 2 || range[0] > range[1]) {
    return Invalid("got data_offsets ", ShapeString(range), ", expected [begin, end]");
  }
  if (tensor.shape.size() > kMaxRank) tensor.dtype = std::nullopt;  // Legal, but no op reads it.
  if (tensor.dtype) {
    LANEWISE_ASSIGN_OR_RETURN(const int64_t size, ByteSize(*tensor.dtype, tensor.shape));
    if (range[1] - range[0] != size) {
      return Invalid("data_offsets span ", range[1] - range[0], " bytes, expected ", size, " for ",
                     tensor.dtype_name, " ", ShapeString(tensor.shape));
    }
  }
  LANEWISE_RETURN_IF_ERROR(file->CheckHolds(data_start + range[1]));
  tensor.read = [file, start = data_start + range[0]](int64_t offset, int64_t size, void* out) {
    return file->Read(start + offset, size, out);
  };
  return tensor;
}

// A tensor that the converter left out is listed with no type, so that asking for it says why.
absl::Status ReadRecords(const Json& metadata, std::vector<StoredTensor>& tensors) {
  if (!metadata.is_object()) return absl::OkStatus();
  std::map<std::string, size_t> places;
  for (size_t i = 0; i < tensors.size(); ++i) places[tensors[i].name] = i;
  for (const auto& [key, text] : metadata.items()) {
    if (!absl::StartsWith(key, kRecordPrefix) || !text.is_string()) continue;
    const std::string name(absl::StripPrefix(key, kRecordPrefix));
    LANEWISE_ASSIGN_OR_RETURN(
        const Json record, InContext("metadata " + Quote(key), ParseJson(text.get<std::string>())));
    if (const auto place = places.find(name); place != places.end()) {
      tensors[place->second].record = text;
      tensors[place->second].was_transposed = record.contains("transposed");
    } else if (record.contains("left_out")) {
      tensors.push_back({.name = name,
                         .dtype_name = "left out as " + DescribeJson(record["left_out"]),
                         .record = text});
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::vector<StoredTensor>> OpenSafetensors(const std::shared_ptr<const File>& file) {
  LANEWISE_RETURN_IF_ERROR(file->CheckHolds(kLengthBytes + 2));
  LANEWISE_ASSIGN_OR_RETURN(const std::string start, file->ReadStart(kLengthBytes + 1));
  uint64_t length = 0;
  std::memcpy(&length, start.data(), kLengthBytes);
  if (start.back() != '{') {
    return Invalid("is neither a safetensors file nor an npy file: it starts with ", Quote(start));
  }
  if (length > kMaxJsonBytes) {
    return Invalid("the header claims ", length, " bytes, expected at most ", kMaxJsonBytes);
  }
  const int64_t data_start = kLengthBytes + static_cast<int64_t>(length);
  LANEWISE_RETURN_IF_ERROR(file->CheckHolds(data_start));
  LANEWISE_ASSIGN_OR_RETURN(const std::string text, file->ReadStart(data_start));
  LANEWISE_ASSIGN_OR_RETURN(
      const Json header,
      InContext("header", ParseJson(absl::string_view(text).substr(kLengthBytes))));

  std::vector<StoredTensor> tensors;
  for (const auto& [name, entry] : header.items()) {
    if (name == "__metadata__") continue;
    LANEWISE_ASSIGN_OR_RETURN(StoredTensor tensor, InContext("tensor " + Quote(name),
                                                             ReadEntry(entry, file, data_start)));
    tensor.name = name;
    tensors.push_back(std::move(tensor));
  }
  if (const auto metadata = header.find("__metadata__"); metadata != header.end())
    LANEWISE_RETURN_IF_ERROR(ReadRecords(*metadata, tensors));
  return tensors;
}

absl::StatusOr<std::shared_ptr<const File>> SafetensorsOf(std::vector<StoredTensor> tensors) {
  Json header = Json::object();
  std::vector<int64_t> ends;
  for (const StoredTensor& tensor : tensors) {
    if (!tensor.dtype) return Invalid("got tensor ", tensor.Describe(), ", which no op reads");
    const int64_t start = ends.empty() ? 0 : ends.back();
    ends.push_back(start + tensor.bytes());
    header[tensor.name] = {{"dtype", kDTypeNames[static_cast<int>(*tensor.dtype)]},
                           {"shape", tensor.shape},
                           {"data_offsets", {start, ends.back()}}};
    if (!tensor.record.empty()) header["__metadata__"][kRecordPrefix + tensor.name] = tensor.record;
  }
  std::string text = header.dump();
  const uint64_t length = text.size();
  text.insert(0, reinterpret_cast<const char*>(&length), kLengthBytes);

  // The header is one more part, in front of the others.
  ends.insert(ends.begin(), 0);
  for (int64_t& end : ends) end += std::ssize(text);
  tensors.insert(tensors.begin(), {.read = std::bind_front(&File::Read, File::InMemory(text))});
  return std::make_shared<const File>(
      ends.back(), [parts = std::move(tensors), ends](int64_t offset, int64_t count, void* out) {
        for (int64_t at = offset; at < offset + count;) {
          const auto part = std::upper_bound(ends.begin(), ends.end(), at) - ends.begin();
          const int64_t size = std::min(ends[part], offset + count) - at;
          LANEWISE_RETURN_IF_ERROR(parts[part].read(at - (part == 0 ? 0 : ends[part - 1]), size,
                                                    static_cast<char*>(out) + (at - offset)));
          at += size;
        }
        return absl::OkStatus();
      });
}

}  // namespace lanewise
