#include "server/memory/survey.h"

#include <algorithm>

#include "kernels/base/status_macros.h"

namespace lanewise {
namespace {

constexpr int kMostMessageDepth = 100;  // As in Protocol Buffers' own parser.
constexpr int64_t kPartBytes = 256;
constexpr int64_t kScalarBytes = 32;
constexpr uint32_t kMaxIdBytes = 4096;
enum WireType : uint8_t { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };

}  // namespace

absl::Status Malformed() { return Invalid("the request is not a well-formed message of its type"); }

absl::Status Survey::Walk(const google::protobuf::Descriptor& type, int length, int depth) {
  if (depth > kMostMessageDepth) return Malformed();
  const auto outer = input_.PushLimit(length);
  while (input_.BytesUntilLimit() > 0) {
    const uint32_t tag = input_.ReadTag();
    if (tag == 0) return Malformed();
    const Field* field = type.FindFieldByNumber(static_cast<int>(tag >> 3));
    LANEWISE_RETURN_IF_ERROR((tag & 7) == kDelimited ? WalkDelimited(field, depth)
                                                     : WalkScalar(field, tag & 7));
  }
  input_.PopLimit(outer);
  return absl::OkStatus();
}

absl::Status Survey::WalkScalar(const Field* field, uint32_t wire_type) {
  bytes_ += kScalarBytes;
  uint64_t value = 0;
  const bool read = wire_type == kVarint ? input_.ReadVarint64(&value)
                                         : (wire_type == kFixed64 || wire_type == kFixed32) &&
                                               input_.Skip(wire_type == kFixed64 ? 8 : 4);
  if (field != nullptr && field == id_field_) SetId(kVarint, value, "");
  return read ? absl::OkStatus() : Malformed();
}

absl::Status Survey::WalkDelimited(const Field* field, int depth) {
  uint32_t size = 0;
  if (!input_.ReadVarint32(&size) || size > static_cast<uint32_t>(input_.BytesUntilLimit()))
    return Malformed();
  if (++parts_ > most_parts_)
    return Invalid("the request has more than ", most_parts_, " strings and nested messages");
  const auto length = static_cast<int>(size);
  bytes_ += kPartBytes;
  if (field != nullptr && field->message_type() != nullptr)
    return Walk(*field->message_type(), length, depth + 1);
  if (field != nullptr && field->is_packable()) return WalkPacked(*field, length);
  bytes_ += length;
  if (field == nullptr || field != id_field_ || size > kMaxIdBytes)
    return input_.Skip(length) ? absl::OkStatus() : Malformed();
  std::string text;
  if (!input_.ReadString(&text, length)) return Malformed();
  SetId(kDelimited, size, text);
  return absl::OkStatus();
}

// A list doubles as it grows, and an integer of one byte in it may become eight.
absl::Status Survey::WalkPacked(const Field& field, int length) {
  if (field.type() == Field::TYPE_FLOAT || field.type() == Field::TYPE_DOUBLE) {
    bytes_ += 2 * int64_t{length};
    return input_.Skip(length) ? absl::OkStatus() : Malformed();
  }
  for (int size = 0; length > 0; length -= size) {
    const void* data = nullptr;
    if (!input_.GetDirectBufferPointer(&data, &size)) return Malformed();
    size = std::min(size, length);
    // Only an integer's last byte has its top bit clear.
    const auto* first = static_cast<const int8_t*>(data);
    bytes_ += 16 * std::count_if(first, first + size, [](int8_t byte) { return byte >= 0; });
    if (!input_.Skip(size)) return Malformed();
  }
  return absl::OkStatus();
}

void Survey::SetId(uint32_t wire_type, uint64_t number, const std::string& text) {
  using Coder = google::protobuf::io::CodedOutputStream;
  uint8_t start[16];
  uint8_t* end = Coder::WriteTagToArray(id_field_->number() << 3 | wire_type, start);
  end = Coder::WriteVarint64ToArray(number, end);
  id_.assign(start, end).append(text);
}

}  // namespace lanewise
