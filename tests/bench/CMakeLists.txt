# What the Python benchmark loads: the C++ client and the roofline probes.
add_library(lanewise_bench MODULE shim.cc shim_load.cc)
set_target_properties(lanewise_bench PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
target_link_libraries(lanewise_bench PRIVATE lanewise_client lanewise_roofline absl::synchronization)
lanewise_compile_together(lanewise_bench)

add_executable(lanewise-echo echo_server.cc)
target_link_libraries(lanewise-echo PRIVATE lanewise_proto absl::synchronization)
