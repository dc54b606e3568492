// Defines MathKernelsFor. The op has no other code outside body/.
#include "kernels/isa/dispatch.h"
#include "kernels/ops/math/kernel_table.h"

namespace lanewise {

LANEWISE_DEFINE_DISPATCH(MathKernels)

}  // namespace lanewise
