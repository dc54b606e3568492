#include "kernels/isa/dispatch.h"
#include "kernels/ops/moments/kernel_table.h"

namespace lanewise {

LANEWISE_DEFINE_DISPATCH(MomentKernels)

}  // namespace lanewise
