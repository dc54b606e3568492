include(${PROJECT_SOURCE_DIR}/cmake/Kernels.cmake)

# Tensors and buffers, which the client needs too.
add_library(lanewise_base STATIC
  base/aligned_buffer.cc
  base/dtype.cc
  base/floats.cc
  base/limits.cc
  base/sampling.cc
  base/tensor.cc
  base/unfilled_string.cc)
set_source_files_properties(base/unfilled_string.cc PROPERTIES COMPILE_OPTIONS -std=c++2b)
target_include_directories(lanewise_base PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>)
target_compile_features(lanewise_base PUBLIC cxx_std_20)
target_link_libraries(lanewise_base PUBLIC
  absl::inlined_vector absl::span absl::status absl::statusor absl::strings)

# The rest of what runs on the architecture's oldest CPU, except its detection, which tests replace.
file(GLOB nodes CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} graph/nodes/*.cc)
add_library(lanewise_kernels_common OBJECT
  ${nodes}
  graph/build.cc
  graph/deferred.cc
  graph/fuse.cc
  graph/graph.cc
  graph/held_rows.cc
  graph/lacks.cc
  graph/node.cc
  graph/operator.cc
  graph/order.cc
  graph/parts.cc
  graph/patterns.cc
  graph/port.cc
  graph/prune.cc
  graph/region.cc
  graph/row_stage.cc
  graph/run.cc
  graph/runner.cc
  graph/stream.cc
  graph/value.cc
  graph/workspace.cc
  isa/isa.cc
  ops/attention/rope.cc
  ops/chain/chain.cc
  ops/chain/lower.cc
  ops/chain/resolve.cc
  ops/codec/codebooks.cc
  ops/codec/codec.cc
  ops/conv/blocking.cc
  ops/conv/conv.cc
  ops/conv/packing.cc
  ops/conv/product.cc
  ops/conv/tiling.cc
  ops/dense/dense.cc
  ops/dense/device_product.cc
  ops/depthwise/convolution.cc
  ops/depthwise/depthwise.cc
  ops/depthwise/direct.cc
  ops/depthwise/filter.cc
  ops/depthwise/pixels.cc
  ops/depthwise/planes.cc
  ops/depthwise/state.cc
  ops/elementwise/elementwise.cc
  ops/fourier/fourier.cc
  ops/gemm/float_product.cc
  ops/gemm/int8_product.cc
  ops/gemm/packing.cc
  ops/heads/draw.cc
  ops/heads/head_weights.cc
  ops/heads/heads.cc
  ops/heads/bundle.cc
  ops/heads/picker.cc
  ops/heads/request.cc
  ops/heads/screen.cc
  ops/heads/screen_query.cc
  ops/heads/top_k.cc
  ops/math/math.cc
  ops/matmul/device_product.cc
  ops/matmul/matmul.cc
  ops/matmul/product.cc
  ops/moments/moments.cc
  ops/predictor/predictor.cc
  ops/reduce/partition.cc
  ops/reduce/reduce.cc
  ops/shared/geometry.cc
  ops/shared/operands.cc
  ops/shared/portable_math.cc
  ops/sparse/block_rows.cc
  ops/sparse/entries.cc
  ops/sparse/packing.cc
  ops/sparse/product.cc
  ops/sparse/quantization.cc
  ops/sparse/sparse.cc
  ops/values/values.cc
  runtime/cgroup.cc
  runtime/scratch.cc
  runtime/slices.cc
  runtime/thread_pool.cc)
target_link_libraries(lanewise_kernels_common PUBLIC
  lanewise_base absl::function_ref Threads::Threads)
lanewise_compile_together(lanewise_base lanewise_kernels_common)

file(GLOB bodies CONFIGURE_DEPENDS ops/*/body/*.cc)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  # Without this, g++ does not interleave the vectors that go through an activation side by side.
  set_source_files_properties(ops/values/body/table.cc PROPERTIES COMPILE_OPTIONS -fschedule-insns)
endif()
set(LANEWISE_KERNEL_BODIES ${bodies} CACHE INTERNAL "")

# An op multiplies bytes if one of its sources says so with this macro from isa/dispatch.h.
set(LANEWISE_BYTE_DOT_BODIES "" CACHE INTERNAL "")
file(GLOB op_sources ops/*/*.cc)
foreach(source IN LISTS op_sources)
  file(STRINGS ${source} multiplies_bytes REGEX "^LANEWISE_DEFINE_BYTE_DOT_DISPATCH")
  if(multiplies_bytes)
    get_filename_component(op ${source} DIRECTORY)
    set(LANEWISE_BYTE_DOT_BODIES ${LANEWISE_BYTE_DOT_BODIES} ${op}/body/table.cc CACHE INTERNAL "")
  endif()
endforeach()

add_library(lanewise_kernels STATIC isa/detect.cc)
add_library(lanewise::kernels ALIAS lanewise_kernels)
target_link_libraries(lanewise_kernels PUBLIC lanewise_kernels_common)
foreach(isa IN LISTS LANEWISE_ISAS)
  if(isa IN_LIST LANEWISE_BYTE_DOT_ISAS)
    lanewise_isa_objects(lanewise_${isa} ${isa} SOURCES ${LANEWISE_BYTE_DOT_BODIES})
  else()
    lanewise_isa_objects(lanewise_${isa} ${isa} SOURCES ${bodies})
  endif()
  target_sources(lanewise_kernels PRIVATE $<TARGET_OBJECTS:lanewise_${isa}>)
endforeach()

add_subdirectory(opencl)

if(LANEWISE_SERVICE)
  add_library(lanewise_roofline STATIC roofline/roofline.cc)
  target_link_libraries(lanewise_roofline PUBLIC lanewise_kernels)
  foreach(isa IN LISTS LANEWISE_ISAS)
    lanewise_isa_objects(probes_${isa} ${isa} SOURCES roofline/probes.cc)
    target_sources(lanewise_roofline PRIVATE $<TARGET_OBJECTS:probes_${isa}>)
  endforeach()
endif()
