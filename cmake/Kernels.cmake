# Compiles kernel bodies once for each instruction set. kernels/isa/detect.cc must test for every
# extension that a set's flags allow.
function(lanewise_define_isa isa header)
  set(LANEWISE_ISAS ${LANEWISE_ISAS} ${isa} PARENT_SCOPE)
  set(LANEWISE_${isa}_HEADER ${header} CACHE INTERNAL "")
  set(LANEWISE_${isa}_FLAGS ${ARGN} CACHE INTERNAL "")
endfunction()

find_path(LANEWISE_XXHASH_DIR xxhash.h REQUIRED)

set(LANEWISE_ISAS "")
lanewise_define_isa(scalar scalar.h)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  set(avx2 -mavx2 -mfma -mf16c)
  set(avx512 ${avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
  lanewise_define_isa(avx2 avx2.h ${avx2})
  lanewise_define_isa(avx512 avx512.h ${avx512})
  lanewise_define_isa(avx512vnni avx512.h ${avx512} -mavx512vnni -DLANEWISE_SIMD_VNNI)
else()
  lanewise_define_isa(neon neon.h -march=armv8-a)
  lanewise_define_isa(neondot neon.h -march=armv8.2-a+dotprod)
  lanewise_define_isa(neoni8mm neon.h -march=armv8.2-a+dotprod+i8mm)
endif()
# These sets add only dot products of bytes, so most ops need no code of their own for them.
set(LANEWISE_BYTE_DOT_ISAS avx512vnni neondot neoni8mm CACHE INTERNAL "")
option(LANEWISE_LATER_ISAS "Build the sets after AVX2 or plain NEON too" ON)
if(NOT LANEWISE_LATER_ISAS)
  list(SUBLIST LANEWISE_ISAS 0 2 LANEWISE_ISAS)
  add_compile_definitions(LANEWISE_NO_LATER_ISAS)
endif()
set(LANEWISE_ISAS ${LANEWISE_ISAS} CACHE INTERNAL "")

# lanewise_isa_objects(<target> <isa> SOURCES <files> [FLAGS <flags in place of the set's own>])
function(lanewise_isa_objects target isa)
  cmake_parse_arguments(arg "" "" "SOURCES;FLAGS" ${ARGN})
  if(NOT arg_FLAGS)
    set(arg_FLAGS ${LANEWISE_${isa}_FLAGS})
  endif()
  add_library(${target} OBJECT ${arg_SOURCES})
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR})
  target_include_directories(${target} SYSTEM PRIVATE ${LANEWISE_XXHASH_DIR})
  target_compile_options(${target} PRIVATE ${arg_FLAGS} -fno-exceptions)
  # g++ 12 gives these warnings falsely, for its own vector types and intrinsics.
  target_compile_options(${target} PRIVATE -Wno-ignored-attributes -Wno-uninitialized)
  target_compile_definitions(${target} PRIVATE LANEWISE_ISA=${isa}
                             LANEWISE_SIMD_HEADER="kernels/simd/${LANEWISE_${isa}_HEADER}")
  if(CMAKE_BUILD_TYPE STREQUAL "Sanitize")
    # These checks keep every unrolled register tile in memory, and a body then takes minutes to
    # compile. AddressSanitizer still checks each access to a buffer.
    target_compile_options(${target} PRIVATE -fno-sanitize-address-use-after-scope
                           -fno-sanitize=alignment,bounds,null,object-size,pointer-overflow)
    if(CMAKE_CXX_FLAGS MATCHES "fuzzer-no-link")
      target_compile_options(${target} PRIVATE -fno-sanitize=fuzzer-no-link,signed-integer-overflow)
    endif()
  endif()
  if(isa STREQUAL "scalar")
    # This set is built to compile quickly. It is a reference, and a last resort on CPUs with no
    # fused multiply-add, where the library's stand-in for that takes nearly all the time.
    target_compile_options(${target} PRIVATE -O1 -DLANEWISE_FREE_INLINING)
    if(NOT LANEWISE_LATER_ISAS)
      target_compile_options(${target} PRIVATE -fno-sanitize=all -g0)
    endif()
  endif()
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_SYSTEM_PROCESSOR STREQUAL "aarch64")
    # Scheduling before register allocation hoists a whole tile's loads, and then spills them.
    target_compile_options(${target} PRIVATE -fno-schedule-insns)
    # g++'s notes on ABI changes do not apply, since no other compiler's code calls these objects.
    target_compile_options(${target} PRIVATE -Wno-psabi)
  endif()
endfunction()
