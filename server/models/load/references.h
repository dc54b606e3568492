// Finds the options of an op that name tensors. manifest.proto marks them with the field option
// `refers_to`.
#pragma once

#include <string>
#include <vector>

#include "google/protobuf/message.h"
#include "lanewise/v1/manifest.pb.h"

namespace lanewise {

// One option that names a tensor. It points into a message, which must outlive it.
struct Reference {
  std::string Get() const { return message->GetReflection()->GetString(*message, field); }
  void Set(const std::string& name) const {
    message->GetReflection()->SetString(message, field, name);
  }

  std::string path;  // Such as "bias" or "steps[2].dense.bias".
  // Whether it is the op's weight, which needs no name if the model's file is an npy file.
  bool is_main;
  google::protobuf::Message* message;
  const google::protobuf::FieldDescriptor* field;
};

// Returns the options of the model's op, such as its DenseConfig. The model must have an op.
google::protobuf::Message& OptionsOf(v1::ModelConfig& config);

// Lists the references in `options`, at any depth and in the order of the schema. An empty one is
// left out, unless it is a main tensor's.
std::vector<Reference> ReferencesIn(google::protobuf::Message& options);

}  // namespace lanewise
