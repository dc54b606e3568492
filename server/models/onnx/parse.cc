#include "server/models/onnx/parse.h"

#include <algorithm>
#include <limits>
#include <map>

#include "absl/strings/numbers.h"
#include "google/protobuf/io/coded_stream.h"
#include "google/protobuf/io/zero_copy_stream_impl_lite.h"
#include "google/protobuf/wire_format_lite.h"
#include "kernels/base/memory_meter.h"
#include "kernels/base/quote.h"
#include "kernels/base/status_macros.h"
#include "kernels/graph/operator.h"
#include "server/memory/survey.h"

namespace lanewise {
namespace {

namespace io = google::protobuf::io;
using Wire = google::protobuf::internal::WireFormatLite;

// The largest message that Protocol Buffers can parse. To it, a limit of one byte more means no
// limit at all.
constexpr int64_t kMaxFileBytes = std::numeric_limits<int>::max() - 1;
constexpr int kMaxNesting = 32;
// A parsed message is far larger than its few bytes in a file.
constexpr int64_t kMaxGraphEntries = 4 * graph::GraphSpec::kMaxOperators;

class FileStream final : public io::CopyingInputStream {
 public:
  explicit FileStream(const File& file) : file_(file) {}

  int Read(void* buffer, int size) override {
    const int64_t first = position_;
    const int count = Skip(size);
    status.Update(file_.Read(first, count, buffer));
    return status.ok() ? count : -1;
  }
  int Skip(int count) override {
    count = static_cast<int>(std::min<int64_t>(count, file_.size() - position_));
    position_ += count;
    return count;
  }

  absl::Status status;

 private:
  const File& file_;
  int64_t position_ = 0;
};

absl::Status NotOnnx() {
  return Invalid("is not an ONNX model, or is damaged, or nests messages more than ", kMaxNesting,
                 " deep");
}

// Counts the fields of the model and of its graph without parsing them, and finds out whether the
// file is cut off.
absl::Status CheckOutline(const File& file) {
  constexpr uint32_t kGraph =
      Wire::MakeTag(onnx::ModelProto::kGraphFieldNumber, Wire::WIRETYPE_LENGTH_DELIMITED);
  FileStream stream(file);
  io::CopyingInputStreamAdaptor adaptor(&stream);
  io::CodedInputStream input(&adaptor);
  int64_t entries = 0;
  for (int64_t graph_end = 0; input.CurrentPosition() < file.size();) {
    if (++entries > kMaxGraphEntries)
      return Invalid("has more than ", kMaxGraphEntries,
                     " nodes, tensors and other entries, which is the limit");
    const bool in_graph = input.CurrentPosition() < graph_end;
    const uint32_t tag = input.ReadTag();
    uint32_t length = 0;
    if (tag == kGraph && !in_graph && input.ReadVarint32(&length)) {
      graph_end = int64_t{input.CurrentPosition()} + length;
      LANEWISE_RETURN_IF_ERROR(file.CheckHolds(graph_end));
    } else if (tag == 0 || !Wire::SkipField(&input, tag)) {
      LANEWISE_RETURN_IF_ERROR(stream.status);
      return graph_end > 0 && !in_graph
                 ? Invalid("is cut off after its graph; was its download or copy incomplete?")
                 : NotOnnx();
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<int64_t> BytesWhenParsed(const File& file) {
  FileStream stream(file);
  io::CopyingInputStreamAdaptor adaptor(&stream);
  io::CodedInputStream input(&adaptor);
  Survey survey(input, *onnx::ModelProto::descriptor(), /*most_parts=*/file.size());
  const bool walked = survey.Walk(static_cast<int>(file.size())).ok();
  LANEWISE_RETURN_IF_ERROR(stream.status);
  if (!walked) return NotOnnx();
  return survey.bytes();
}

class ExternalData {
 public:
  explicit ExternalData(const OnnxSource& source) : source_(source) {}

  absl::Status InlineGraph(onnx::GraphProto& graph) {
    for (onnx::TensorProto& tensor : *graph.mutable_initializer())
      LANEWISE_RETURN_IF_ERROR(Inline(tensor));
    for (onnx::NodeProto& node : *graph.mutable_node()) LANEWISE_RETURN_IF_ERROR(InlineNode(node));
    return absl::OkStatus();
  }

  absl::Status InlineNode(onnx::NodeProto& node) {
    for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
      if (attribute.has_t()) LANEWISE_RETURN_IF_ERROR(Inline(*attribute.mutable_t()));
      if (attribute.has_g()) LANEWISE_RETURN_IF_ERROR(InlineGraph(*attribute.mutable_g()));
    }
    return absl::OkStatus();
  }

 private:
  absl::Status Inline(onnx::TensorProto& tensor) {
    if (tensor.data_location() != onnx::TensorProto::EXTERNAL) return absl::OkStatus();
    return InContext("the tensor " + Quote(tensor.name()), Read(tensor));
  }

  absl::Status Read(onnx::TensorProto& tensor) {
    std::map<std::string, std::string> keys = {{"offset", "0"}};
    for (const auto& entry : tensor.external_data()) keys[entry.key()] = entry.value();
    std::shared_ptr<const File>& file = files_[keys["location"]];
    if (file == nullptr) {
      LANEWISE_ASSIGN_OR_RETURN(file, source_.OpenBeside(keys["location"]));
      file_bytes_ += file->size();
    }
    tensor.clear_external_data();
    tensor.clear_data_location();
    // A type that no tensor can have is refused later, along with all else that is lacking.
    const std::optional<DType> dtype = graph::TypeOfCode(tensor.data_type());
    if (!dtype) return absl::OkStatus();
    LANEWISE_ASSIGN_OR_RETURN(
        const int64_t bytes,
        ByteSize(*dtype, {tensor.dims().data(), static_cast<size_t>(tensor.dims_size())}));
    int64_t offset = 0;
    int64_t length = bytes;
    int64_t end = 0;
    if (!absl::SimpleAtoi(keys["offset"], &offset) || offset < 0 ||
        __builtin_add_overflow(offset, bytes, &end))
      return Invalid("has the offset ", Quote(keys["offset"]), ", expected a place in a file");
    if (keys.contains("length") && (!absl::SimpleAtoi(keys["length"], &length) || length != bytes))
      return Invalid("has the length ", Quote(keys["length"]), ", expected ", bytes,
                     " for its shape");
    LANEWISE_RETURN_IF_ERROR(InContext(Quote(keys["location"]), file->CheckHolds(end)));
    // Tied weights share their bytes, but a small file must not stand for a vast model.
    constexpr int64_t kMostSharers = 16;
    if ((tensor_bytes_ += bytes) > kMostSharers * file_bytes_)
      return Invalid("makes the tensors over ", kMostSharers,
                     " times as large as the files that hold them");
    LANEWISE_RETURN_IF_ERROR(ScopedMemoryMeter::Charge(bytes));
    tensor.mutable_raw_data()->resize(bytes);
    return InContext(Quote(keys["location"]),
                     file->Read(offset, bytes, tensor.mutable_raw_data()->data()));
  }

  const OnnxSource& source_;
  std::map<std::string, std::shared_ptr<const File>> files_;
  int64_t file_bytes_ = 0;
  int64_t tensor_bytes_ = 0;
};

}  // namespace

absl::StatusOr<onnx::ModelProto> ParseOnnx(const OnnxSource& source) {
  const File& file = *source.file;
  LANEWISE_RETURN_IF_ERROR(file.CheckNotPlaceholder());
  if (file.size() > kMaxFileBytes)
    return Invalid("has ", file.size(), " bytes, and the limit is ", kMaxFileBytes,
                   "; a larger model keeps its tensors as external data");
  LANEWISE_RETURN_IF_ERROR(CheckOutline(file));
  LANEWISE_ASSIGN_OR_RETURN(const int64_t bytes, BytesWhenParsed(file));
  LANEWISE_RETURN_IF_ERROR(ScopedMemoryMeter::Charge(bytes));
  onnx::ModelProto model;
  FileStream stream(file);
  io::CopyingInputStreamAdaptor adaptor(&stream, 1 << 16);
  io::CodedInputStream input(&adaptor);
  input.SetRecursionLimit(kMaxNesting);
  const bool parsed = model.ParseFromCodedStream(&input);
  LANEWISE_RETURN_IF_ERROR(stream.status);
  if (!parsed || !model.has_graph()) return NotOnnx();

  ExternalData external(source);
  LANEWISE_RETURN_IF_ERROR(external.InlineGraph(*model.mutable_graph()));
  for (onnx::FunctionProto& function : *model.mutable_functions()) {
    for (onnx::NodeProto& node : *function.mutable_node())
      LANEWISE_RETURN_IF_ERROR(external.InlineNode(node));
  }
  return model;
}

}  // namespace lanewise
