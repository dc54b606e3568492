// The table of the operators that a graph may have, with the types that they take. The rows are in
// table.cc.
#pragma once

#include <cstddef>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "kernels/graph/operator.h"

namespace lanewise::graph {

// Makes an operator at load. It returns an error only for what no correct file has. For what is
// valid but not supported, it calls Setup::Lack.
using Maker = absl::StatusOr<Operator>(Setup& setup);

struct TableRow {
  const char* op;
  // A letter for each input's types, in lower case if the input is optional, and then "+" if the
  // last may repeat. Inputs that share one of the first three letters must have one type.
  //   A any        N f32, f64, int32 or int64        E those or bool
  //   F f32        X as N        Y as A        I int32 or int64        L int64        B bool
  absl::string_view inputs;
  Maker* make;
  bool many_outputs = false;
  bool only_from_patterns = false;
};

absl::Span<const TableRow> OperatorTable();
// The row for `op`, or null if there is none. Internal operators are found only `from_pattern`.
const TableRow* FindOperator(absl::string_view op, bool from_pattern);

bool Takes(const TableRow& row, size_t input, DType dtype);

// These check an operator, which has `inputs` inputs, against its row. A wrong count is an error,
// and a wrong type is recorded with Setup::Lack.
absl::Status CheckCounts(const TableRow& row, const OperatorSpec& spec, const Setup& setup,
                         size_t inputs);
void CheckTypes(const TableRow& row, size_t inputs, Setup& setup);

}  // namespace lanewise::graph
