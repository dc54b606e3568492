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
file(GLOB common CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}
     graph/*.cc graph/nodes/*.cc ops/*/*.cc runtime/*.cc)
add_library(lanewise_kernels_common OBJECT ${common} isa/isa.cc)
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
foreach(source IN LISTS common)
  file(STRINGS ${source} multiplies_bytes REGEX "^LANEWISE_DEFINE_BYTE_DOT_DISPATCH")
  if(multiplies_bytes)
    get_filename_component(op ${CMAKE_CURRENT_SOURCE_DIR}/${source} DIRECTORY)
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
