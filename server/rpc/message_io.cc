#include "server/rpc/message_io.h"

#include <algorithm>
#include <vector>

#include "google/protobuf/descriptor.h"
#include "google/protobuf/io/coded_stream.h"
#include "google/protobuf/io/zero_copy_stream.h"
#include "grpcpp/support/proto_buffer_reader.h"
#include "kernels/base/status_macros.h"
#include "kernels/base/unfilled_string.h"

namespace lanewise {
namespace {

namespace pb = google::protobuf;

constexpr int64_t kMaxParts = 10000;  // Strings and nested messages. A real request has dozens.
constexpr int64_t kPartBytes = 256;
constexpr int64_t kScalarBytes = 32;
constexpr uint32_t kMaxIdBytes = 4096;
enum WireType : uint8_t { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };

absl::Status Malformed() { return Invalid("the request is not a well-formed message of its type"); }

class Survey {
 public:
  Survey(pb::io::CodedInputStream& input, const pb::Descriptor& type)
      : input_(input), id_field_(type.FindFieldByName("id")) {}

  // No request's type contains itself, so the depth is bounded.
  absl::Status Walk(const pb::Descriptor& type) {
    while (input_.BytesUntilLimit() > 0) {
      const uint32_t tag = input_.ReadTag();
      if (tag == 0) return Malformed();
      const pb::FieldDescriptor* field = type.FindFieldByNumber(static_cast<int>(tag >> 3));
      LANEWISE_RETURN_IF_ERROR((tag & 7) == kDelimited ? WalkDelimited(field)
                                                       : WalkScalar(field, tag & 7));
    }
    return absl::OkStatus();
  }

  int64_t bytes() const { return bytes_; }
  // Leaves `message` with its id alone, or empty if that is no more valid than the rest.
  void KeepOnlyId(pb::Message& message) const {
    if (!message.ParseFromString(id_)) message.Clear();
  }

 private:
  absl::Status WalkScalar(const pb::FieldDescriptor* field, uint32_t wire_type) {
    bytes_ += kScalarBytes;
    uint64_t value = 0;
    const bool read = wire_type == kVarint ? input_.ReadVarint64(&value)
                                           : (wire_type == kFixed64 || wire_type == kFixed32) &&
                                                 input_.Skip(wire_type == kFixed64 ? 8 : 4);
    if (field != nullptr && field == id_field_) SetId(kVarint, value, "");
    return read ? absl::OkStatus() : Malformed();
  }

  absl::Status WalkDelimited(const pb::FieldDescriptor* field) {
    uint32_t size = 0;
    if (!input_.ReadVarint32(&size) || size > static_cast<uint32_t>(input_.BytesUntilLimit()))
      return Malformed();
    if (++parts_ > kMaxParts)
      return Invalid("the request has more than ", kMaxParts, " strings and nested messages");
    const auto length = static_cast<int>(size);
    bytes_ += kPartBytes;
    if (field != nullptr && field->message_type() != nullptr) {
      const auto outer = input_.PushLimit(length);
      LANEWISE_RETURN_IF_ERROR(Walk(*field->message_type()));
      input_.PopLimit(outer);
      return absl::OkStatus();
    }
    bytes_ += int64_t{length} * Growth(field);
    if (field == nullptr || field != id_field_ || size > kMaxIdBytes)
      return input_.Skip(length) ? absl::OkStatus() : Malformed();
    std::string text;
    if (!input_.ReadString(&text, length)) return Malformed();
    SetId(kDelimited, size, text);
    return absl::OkStatus();
  }

  void SetId(WireType wire_type, uint64_t number, const std::string& text) {
    uint8_t start[16];
    uint8_t* end =
        pb::io::CodedOutputStream::WriteTagToArray(id_field_->number() << 3 | wire_type, start);
    end = pb::io::CodedOutputStream::WriteVarint64ToArray(number, end);
    id_.assign(start, end).append(text);
  }

  // A packed list doubles as it grows, and a one-byte integer in it becomes eight.
  static int Growth(const pb::FieldDescriptor* field) {
    if (field == nullptr || !field->is_packable()) return 1;
    return field->type() == pb::FieldDescriptor::TYPE_FLOAT ||
                   field->type() == pb::FieldDescriptor::TYPE_DOUBLE
               ? 2
               : 16;
  }

  pb::io::CodedInputStream& input_;
  const pb::FieldDescriptor* const id_field_;
  int64_t parts_ = 0;
  int64_t bytes_ = 0;
  std::string id_;  // The field as it is on the wire.
};

// Moves the large strings out of a message that is about to be deleted.
void RecycleTensors(const pb::Message& message) {
  const pb::Reflection& reflection = *message.GetReflection();
  std::vector<const pb::FieldDescriptor*> fields;
  reflection.ListFields(message, &fields);
  std::string unused;
  for (const pb::FieldDescriptor* field : fields) {
    const bool many = field->is_repeated();
    for (int i = 0; i < (many ? reflection.FieldSize(message, field) : 1); ++i) {
      if (field->type() == pb::FieldDescriptor::TYPE_MESSAGE) {
        RecycleTensors(many ? reflection.GetRepeatedMessage(message, field, i)
                            : reflection.GetMessage(message, field));
      } else if (field->type() == pb::FieldDescriptor::TYPE_BYTES) {
        RecycleString(std::move(const_cast<std::string&>(
            many ? reflection.GetRepeatedStringReference(message, field, i, &unused)
                 : reflection.GetStringReference(message, field, &unused))));
      }
    }
  }
}

class SliceWriter final : public pb::io::ZeroCopyOutputStream {
 public:
  SliceWriter(std::shared_ptr<const pb::Message> owner, int64_t size)
      : owner_(std::move(owner)), size_(size) {}

  bool Next(void** data, int* size) override {
    // The first block is small, so that a tensor does not fit in it and is lent instead.
    *size = static_cast<int>(
        std::clamp<int64_t>(size_ - written_, 32, written_ == 0 ? 8 << 10 : 256 << 10));
    *data = const_cast<uint8_t*>(slices_.emplace_back(*size).begin());
    written_ += *size;
    return true;
  }
  void BackUp(int count) override {
    if (count == 0) return;
    slices_.back() = slices_.back().sub(0, slices_.back().size() - count);
    written_ -= count;
  }
  int64_t ByteCount() const override { return written_; }

  bool AllowsAliasing() const override { return true; }
  bool WriteAliasedRaw(const void* data, int size) override {
    using Owner = std::shared_ptr<const pb::Message>;
    slices_.emplace_back(
        const_cast<void*>(data), size, [](void* owner) { delete static_cast<Owner*>(owner); },
        new Owner(owner_));
    written_ += size;
    return true;
  }

  grpc::ByteBuffer Finish() const { return {slices_.data(), slices_.size()}; }

 private:
  const std::shared_ptr<const pb::Message> owner_;
  const int64_t size_;
  int64_t written_ = 0;
  std::vector<grpc::Slice> slices_;
};

}  // namespace

absl::Status ParseRequest(grpc::ByteBuffer& bytes, pb::Message& message, Lease& memory) {
  grpc::ProtoBufferReader first_pass(&bytes);
  pb::io::CodedInputStream input(&first_pass);
  input.PushLimit(static_cast<int>(bytes.Length()));
  Survey survey(input, *message.GetDescriptor());
  absl::Status status = survey.Walk(*message.GetDescriptor());
  if (status.ok()) status = memory.Grow(survey.bytes());
  if (status.ok()) {
    grpc::ProtoBufferReader second_pass(&bytes);
    if (!message.ParseFromZeroCopyStream(&second_pass))
      status = Invalid(Malformed().message(), "; is every string UTF-8?");
  }
  if (!status.ok()) survey.KeepOnlyId(message);
  return status;
}

grpc::ByteBuffer SerializeReply(std::unique_ptr<pb::Message> reply) {
  const size_t size = reply->ByteSizeLong();
  // Once a large reply has been sent, its tensors' memory serves for later results.
  const std::shared_ptr<const pb::Message> message(reply.release(), [size](pb::Message* sent) {
    if (size >= kLeastRecycledBytes) RecycleTensors(*sent);
    delete sent;
  });
  SliceWriter writer(message, static_cast<int64_t>(size));
  {
    pb::io::CodedOutputStream output(&writer);
    output.EnableAliasing(true);
    message->SerializeWithCachedSizes(&output);
  }
  return writer.Finish();
}

}  // namespace lanewise
