// Defines MomentKernelsFor. The op has no other code outside body/.
#include "kernels/isa/dispatch.h"
#include "kernels/ops/moments/kernel_table.h"

namespace lanewise {

LANEWISE_DEFINE_DISPATCH(MomentKernels)

}  // namespace lanewise
