// For constants that are worked out at load. The C library's functions differ from machine to
// machine, so these are series of exactly rounded operations.
#pragma once

namespace lanewise {

// `value` is positive and finite.
double PortableLog(double value);
// `value` is finite.
double PortableExp(double value);

}  // namespace lanewise
