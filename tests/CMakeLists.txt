find_package(GTest CONFIG REQUIRED)

# lanewise_test(<name> <sources and then, after LINK, libraries>)
function(lanewise_test name)
  cmake_parse_arguments(arg "" "" "LINK" ${ARGN})
  add_executable(${name} ${arg_UNPARSED_ARGUMENTS})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  target_link_libraries(${name} PRIVATE ${arg_LINK} GTest::gmock_main)
  lanewise_compile_together(${name})
  add_test(NAME ${name} COMMAND ${name} --gtest_brief=1)
endfunction()

if(LANEWISE_SERVICE)
  add_subdirectory(fuzz)
  if(NOT CMAKE_BUILD_TYPE STREQUAL "Sanitize")
    add_subdirectory(bench)
  endif()
endif()

# The tests' own code need not be fast, and compiles in half the time at -O1.
add_compile_options(-O1)

add_library(kernel_tests OBJECT
  kernels/attention_test.cc
  kernels/chain_test.cc
  kernels/conv/conv_test.cc
  kernels/dense_test.cc
  kernels/depthwise/convolution_test.cc
  kernels/depthwise/input_test.cc
  kernels/elementwise_test.cc
  kernels/frames_test.cc
  kernels/heads/bounds_test.cc
  kernels/heads/draw_test.cc
  kernels/heads/input_test.cc
  kernels/heads/kernels_test.cc
  kernels/heads/picks_test.cc
  kernels/heads/problems.cc
  kernels/isa_test.cc
  kernels/math_test.cc
  kernels/matmul_test.cc
  kernels/moments_test.cc
  kernels/reduce_test.cc
  kernels/sparse/input_test.cc
  kernels/sparse/product_test.cc
  kernels/values_test.cc)
target_link_libraries(kernel_tests PUBLIC lanewise_base GTest::gmock)
lanewise_compile_together(kernel_tests)

lanewise_test(kernels_test LINK kernel_tests lanewise_kernels)
lanewise_test(runtime_test
  kernels/base_test.cc kernels/cgroup_test.cc kernels/runtime_test.cc
  LINK lanewise_kernels)
lanewise_test(graph_test kernels/graph_test.cc kernels/stream_test.cc LINK lanewise_kernels)
lanewise_test(weights_test server/weights_test.cc LINK lanewise_weights)
lanewise_test(schedule_test
  server/fingerprint_test.cc server/listeners_test.cc server/overload_test.cc
  server/scheduler_test.cc server/store_test.cc
  LINK lanewise_schedule)

if(LANEWISE_OPENCL)
  lanewise_test(opencl_test kernels/opencl_test.cc LINK lanewise_opencl OpenCL::OpenCL ${CMAKE_DL_LIBS})
endif()

if(NOT CMAKE_BUILD_TYPE STREQUAL "Sanitize")
  # This test replaces malloc, so it cannot run under the sanitizers, which replace it too.
  lanewise_test(allocation_test kernels/allocation_test.cc LINK lanewise_kernels)
  include(EveryIsa.cmake)
endif()

if(LANEWISE_SERVICE)
  lanewise_test(client_test
    client/calls_test.cc client/draws_test.cc client/listeners_test.cc client/load_test.cc
    client/parts_test.cc client/sequence_test.cc client/transport_test.cc
    LINK lanewise_commands lanewise_server)
  target_compile_definitions(client_test PRIVATE STORED_MODELS="${CMAKE_CURRENT_SOURCE_DIR}/compat/stored")

  list(JOIN CMAKE_CROSSCOMPILING_EMULATOR " " emulator)
  # pytest_suite(<name> <folder> [arguments for pytest])
  function(pytest_suite name folder)
    add_test(NAME ${name} WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/${folder}
      COMMAND ${PROJECT_SOURCE_DIR}/build/venv-test/bin/pytest -q -p no:cacheprovider ${ARGN})
    set_property(TEST ${name} PROPERTY ENVIRONMENT
      "LANEWISE_BIN=${CMAKE_RUNTIME_OUTPUT_DIRECTORY}"
      "LANEWISE_ARCH=${CMAKE_SYSTEM_PROCESSOR}"
      "LANEWISE_EMULATOR=${emulator}")
  endfunction()
  set(left_out "")
  if(CMAKE_CROSSCOMPILING)
    # These test files are skipped under qemu. They start a program for each case, which is slow
    # there, and they reach no kernel that the other files miss.
    set(left_out changing_files cli_files cli_layers cli_parts cli_servers load load_codec
                 load_listeners loading mount security voice_config)
    list(TRANSFORM left_out REPLACE ".+" "--ignore=test_\\0.py")
  endif()
  pytest_suite(end_to_end e2e ${left_out})
  pytest_suite(compatibility compat)
  if(NOT CMAKE_CROSSCOMPILING)
    pytest_suite(python_package python)
    pytest_suite(manual docs)
    pytest_suite(short_soak soak)
  endif()
  if(NOT CMAKE_CROSSCOMPILING AND NOT CMAKE_BUILD_TYPE STREQUAL "Sanitize")
    pytest_suite(memory memory)
  endif()
  if(LANEWISE_OPENCL)
    pytest_suite(opencl_server opencl)
    # opencl_test runs first, because it fills PoCL's cache of compiled programs for opencl_server.
    set_property(TEST opencl_server PROPERTY DEPENDS opencl_test)
  endif()
endif()
