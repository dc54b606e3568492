// What commands print: JSON, tensors, models, and text that is safe for a terminal.
#pragma once

#include <cstdint>
#include <ostream>
#include <string>

#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"
#include "absl/strings/string_view.h"
#include "kernels/base/tensor.h"
#include "lanewise/v1/service.pb.h"
#include "nlohmann/json.hpp"

namespace lanewise {

using Report = nlohmann::ordered_json;

inline std::string JsonText(const Report& report) {
  return report.dump(2, ' ', false, Report::error_handler_t::replace) + "\n";
}

// Names come from files and servers. Control characters in them must not reach the terminal.
inline std::string Printable(absl::string_view text) {
  std::string safe;
  for (size_t i = 0; i < text.size(); ++i) {
    const auto byte = [&](size_t at) { return at < text.size() ? uint8_t(text[at]) : 0; };
    const bool upper_control = byte(i) == 0xC2 && byte(i + 1) >= 0x80 && byte(i + 1) < 0xA0;
    if (upper_control) {
      safe += absl::CHexEscape(text.substr(i++, 2));
    } else {
      safe += byte(i) < 0x20 || byte(i) == 0x7F ? absl::CHexEscape(text.substr(i, 1))
                                                : std::string(1, text[i]);
    }
  }
  return safe;
}

inline std::string Megabytes(int64_t bytes) {
  return absl::StrFormat("%.1f MB", static_cast<double>(bytes) / 1e6);
}

// Prints a heading, and then a line for each row. A large tensor is cut short.
void PrintTensor(const NamedTensor& named, std::ostream& out);

// The values are flat and row-major. JSON has no NaN or infinity, so those are strings.
Report TensorReport(const Tensor& tensor, bool values);

Report ModelReport(const v1::ModelInfo& model);
// Prints one line. The report needs at least a name, op, weight_bytes, fingerprint and properties.
void PrintModel(const Report& model, std::ostream& out);

}  // namespace lanewise
