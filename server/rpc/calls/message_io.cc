#include "server/rpc/calls/message_io.h"

#include <algorithm>
#include <vector>

#include "google/protobuf/io/coded_stream.h"
#include "google/protobuf/io/zero_copy_stream.h"
#include "grpcpp/support/proto_buffer_reader.h"
#include "kernels/base/status_macros.h"
#include "server/memory/survey.h"

namespace lanewise {
namespace {

namespace pb = google::protobuf;

// Protocol Buffers reserves at most this many bytes for a string. A longer one that lies in several
// slices is copied each time that it doubles, and would take up to three times its size. So a
// request this large is first joined into one slice.
constexpr size_t kLongestReservedString = 50'000'000;

bool Parse(grpc::ByteBuffer& bytes, pb::Message& message) {
  grpc::Slice whole;
  if (bytes.Length() > kLongestReservedString && bytes.DumpToSingleSlice(&whole).ok()) {
    bytes.Clear();
    return message.ParseFromArray(whole.begin(), static_cast<int>(whole.size()));
  }
  grpc::ProtoBufferReader reader(&bytes);
  return message.ParseFromZeroCopyStream(&reader);
}

class SliceWriter final : public pb::io::ZeroCopyOutputStream {
 public:
  SliceWriter(std::shared_ptr<const pb::Message> owner, int64_t size)
      : owner_(std::move(owner)), size_(size) {}

  bool Next(void** data, int* size) override {
    // The first buffer is small, so that a tensor does not fit in it. Protocol Buffers then passes
    // the tensor to WriteAliasedRaw, which does not copy it.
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

absl::Status ParseRequest(grpc::ByteBuffer& bytes, pb::Message& message, Lease& memory,
                          int64_t most_parts) {
  std::string id;
  absl::Status status;
  {
    grpc::ProtoBufferReader reader(&bytes);
    pb::io::CodedInputStream input(&reader);
    Survey survey(input, *message.GetDescriptor(), most_parts);
    status = survey.Walk(static_cast<int>(bytes.Length()));
    if (status.ok()) status = memory.Grow(survey.bytes());
    id = survey.id();
  }
  if (status.ok() && !Parse(bytes, message))
    status = Invalid(Malformed().message(), "; is every string UTF-8?");
  if (!status.ok() && !message.ParseFromString(id)) message.Clear();
  return status;
}

grpc::ByteBuffer SerializeReply(std::unique_ptr<pb::Message> reply) {
  const size_t size = reply->ByteSizeLong();
  const std::shared_ptr<const pb::Message> message = std::move(reply);
  SliceWriter writer(message, static_cast<int64_t>(size));
  {
    pb::io::CodedOutputStream output(&writer);
    output.EnableAliasing(true);
    message->SerializeWithCachedSizes(&output);
  }
  return writer.Finish();
}

}  // namespace lanewise
