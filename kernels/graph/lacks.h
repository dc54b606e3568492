// All that a file needs and Lanewise lacks, gathered so that one message can name it.
#pragma once

#include <map>
#include <string>

#include "absl/status/status.h"

namespace lanewise::graph {

// Collects everything that a file needs and Lanewise lacks, so that one error can name it all.
class Lacks {
 public:
  // Records an unsupported operator or, with a `detail`, an unsupported way of using one.
  void AddOperator(const std::string& op, const std::string& detail);
  void AddType(const std::string& type) { ++counts_["the type " + type]; }

  bool empty() const { return counts_.empty(); }
  absl::Status Refusal() const;

 private:
  std::map<std::string, int> counts_;
  bool quantised_ = false;
};

}  // namespace lanewise::graph
