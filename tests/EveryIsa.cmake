# Tests of the instruction sets that this machine may lack, and of the objects compiled for them.

set(objects "")
foreach(isa IN LISTS LANEWISE_ISAS)
  list(APPEND objects $<TARGET_OBJECTS:lanewise_${isa}>)
  # Inlining can hide a symbol that two instruction sets would share. So for each vector header, the
  # newest set that uses it is also compiled without optimisation, and checked too.
  if(isa MATCHES "^(avx2|avx512vnni|neoni8mm)$")
    lanewise_isa_objects(unoptimised_${isa} ${isa} SOURCES ${LANEWISE_KERNEL_BODIES})
    target_compile_options(unoptimised_${isa} PRIVATE -O0 -DLANEWISE_FREE_INLINING)
    set_target_properties(unoptimised_${isa} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
    list(APPEND objects $<TARGET_OBJECTS:unoptimised_${isa}>)
  endif()
endforeach()
add_test(NAME isa_objects_export_only_tables COMMAND_EXPAND_LISTS
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/kernels/check_exports.sh ${CMAKE_NM} ${objects})

function(lanewise_expect_isa test isa)
  set_property(TEST ${test} APPEND PROPERTY ENVIRONMENT LANEWISE_EXPECTED_ISA=${isa})
endfunction()

if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  # Runs the kernel tests on AVX-512 code that is emulated with AVX2. Compiling that takes minutes,
  # so a set is emulated only if this CPU cannot run it.
  file(STRINGS /proc/cpuinfo has_avx512 REGEX "^flags.* avx512vl" LIMIT_COUNT 1)
  file(STRINGS /proc/cpuinfo has_vnni REGEX "^flags.* avx512_vnni" LIMIT_COUNT 1)
  set(emulation ${LANEWISE_avx2_FLAGS} -DLANEWISE_EMULATE_AVX512 -Wno-psabi)
  set(avx512 lanewise_avx512)
  if(NOT has_avx512)
    set(avx512 emulated_avx512)
    lanewise_isa_objects(emulated_avx512 avx512 SOURCES ${LANEWISE_KERNEL_BODIES} FLAGS ${emulation})
  endif()
  if(has_vnni)
    lanewise_expect_isa(kernels_test avx512vnni)
  else()
    lanewise_isa_objects(emulated_avx512vnni avx512vnni SOURCES ${LANEWISE_BYTE_DOT_BODIES}
      FLAGS ${emulation} -DLANEWISE_SIMD_VNNI)
    lanewise_test(emulated_avx512_test ${PROJECT_SOURCE_DIR}/kernels/isa/detect.cc
      LINK kernel_tests lanewise_kernels_common lanewise_scalar lanewise_avx2 ${avx512}
           emulated_avx512vnni)
    target_compile_definitions(emulated_avx512_test PRIVATE LANEWISE_EMULATE_AVX512)
    set_property(TEST emulated_avx512_test PROPERTY ENVIRONMENT GTEST_FILTER=IsaTest.*:*/avx512*)
    lanewise_expect_isa(emulated_avx512_test avx512vnni)
  endif()
elseif(CMAKE_CROSSCOMPILING)
  # qemu's default CPU has every extension. Running on older CPUs shows that no instruction set uses
  # the instructions of a newer one.
  lanewise_expect_isa(kernels_test neoni8mm)
  set(cpus cortex-a53 neoverse-n1)
  set(isas neon neondot)
  foreach(cpu isa IN ZIP_LISTS cpus isas)
    add_test(NAME kernels_on_${cpu} COMMAND kernels_test --gtest_brief=1 --gtest_filter=IsaTest.*:*/${isa})
    set_property(TEST kernels_on_${cpu} PROPERTY ENVIRONMENT QEMU_CPU=${cpu})
    lanewise_expect_isa(kernels_on_${cpu} ${isa})
  endforeach()

  # These two tests run with 64 KiB pages, which some ARM64 Linux kernels use. The server's tests do
  # not, because with such pages qemu 7.2 rejects valid buffers in system calls.
  set_property(TEST kernels_on_neoverse-n1 runtime_test APPEND PROPERTY ENVIRONMENT QEMU_PAGESIZE=65536)

  set(neon_objects "")
  foreach(isa IN ITEMS neon neondot neoni8mm)
    list(APPEND neon_objects $<TARGET_OBJECTS:lanewise_${isa}>)
  endforeach()
  add_test(NAME neon_hot_loops_do_not_spill COMMAND_EXPAND_LISTS
    COMMAND ${PROJECT_SOURCE_DIR}/build/venv-test/bin/python
            ${CMAKE_CURRENT_SOURCE_DIR}/bench/hot_loops.py --max-spills 0 ${CMAKE_OBJDUMP} ${neon_objects})
endif()
