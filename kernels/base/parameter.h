// The value of a call's scalar option, such as a seed or a temperature. The client and the server
// share this type.
#pragma once

#include <cstdint>
#include <string>
#include <variant>

namespace lanewise {

using Parameter = std::variant<bool, int64_t, double, std::string>;

}  // namespace lanewise
