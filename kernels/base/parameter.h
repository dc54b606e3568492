// The scalar options of a call.
#pragma once

#include <cstdint>
#include <string>
#include <variant>

namespace lanewise {

using Parameter = std::variant<bool, int64_t, double, std::string>;

}  // namespace lanewise
