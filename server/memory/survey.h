// Two bytes of a Protocol Buffers message can become hundreds in memory. So bytes from outside are
// first walked, to count their parts and to learn how much memory parsing them will take.
#pragma once

#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "google/protobuf/descriptor.h"
#include "google/protobuf/io/coded_stream.h"

namespace lanewise {

class Survey {
 public:
  // A part is a string or a nested message.
  Survey(google::protobuf::io::CodedInputStream& input, const google::protobuf::Descriptor& type,
         int64_t most_parts)
      : input_(input),
        type_(type),
        id_field_(type.FindFieldByName("id")),
        most_parts_(most_parts) {}

  // Walks a message of `length` bytes.
  absl::Status Walk(int length) { return Walk(type_, length, 0); }

  // An upper estimate of the memory that the parsed message takes.
  int64_t bytes() const { return bytes_; }
  // The message's field "id" as it is on the wire, if the walk came to it.
  const std::string& id() const { return id_; }

 private:
  using Field = google::protobuf::FieldDescriptor;

  absl::Status Walk(const google::protobuf::Descriptor& type, int length, int depth);
  absl::Status WalkScalar(const Field* field, uint32_t wire_type);
  absl::Status WalkDelimited(const Field* field, int depth);
  absl::Status WalkPacked(const Field& field, int length);
  void SetId(uint32_t wire_type, uint64_t number, const std::string& text);

  google::protobuf::io::CodedInputStream& input_;
  const google::protobuf::Descriptor& type_;
  const Field* const id_field_;
  const int64_t most_parts_;
  int64_t parts_ = 0;
  int64_t bytes_ = 0;
  std::string id_;
};

absl::Status Malformed();

}  // namespace lanewise
