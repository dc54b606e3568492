add_subdirectory(weights)

# Models and scheduling need no gRPC, so the sanitizers always see them.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}
  models/*.cc schedule/*.cc)
add_library(lanewise_schedule STATIC ${sources} memory/budget.cc memory/survey.cc)
target_link_libraries(lanewise_schedule PUBLIC
  lanewise_manifest_proto lanewise_onnx_proto lanewise_opencl lanewise_weights absl::str_format)
lanewise_compile_together(lanewise_schedule)

if(NOT LANEWISE_SERVICE)
  return()
endif()

find_package(CLI11 CONFIG REQUIRED GLOBAL)
find_package(OpenSSL REQUIRED)
find_package(spdlog CONFIG REQUIRED)
# Debian's CMake package for prometheus-cpp also demands what only its push client needs.
find_library(LANEWISE_PROMETHEUS_CORE prometheus-cpp-core REQUIRED)
find_library(LANEWISE_MICROHTTPD microhttpd REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}
  observe/*.cc rpc/*.cc)
add_library(lanewise_server STATIC ${sources} memory/allocator.cc memory/guard.cc)
target_compile_definitions(lanewise_server PUBLIC LANEWISE_VERSION="${PROJECT_VERSION}")
target_link_libraries(lanewise_server PUBLIC
  lanewise_standard_protos lanewise_proto lanewise_schedule
  OpenSSL::Crypto spdlog::spdlog ${LANEWISE_MICROHTTPD} ${LANEWISE_PROMETHEUS_CORE})
if(NOT CMAKE_BUILD_TYPE STREQUAL "Sanitize")
  find_library(LANEWISE_TCMALLOC tcmalloc_minimal REQUIRED)
  target_link_libraries(lanewise_server PUBLIC ${LANEWISE_TCMALLOC})
  set_source_files_properties(memory/allocator.cc PROPERTIES COMPILE_DEFINITIONS LANEWISE_TCMALLOC)
endif()
# peer.cc needs Linux's own header for TCP, which clashes with the C library's.
set_source_files_properties(rpc/connections/peer.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

add_executable(lanewise-server flags.cc main.cc mount.cc signals.cc)
target_link_libraries(lanewise-server PRIVATE lanewise_server absl::synchronization CLI11::CLI11)
lanewise_compile_together(lanewise_server lanewise-server)
# Parsing flags needs no speed, and compiles in half the time without it.
target_compile_options(lanewise-server PRIVATE -O1)
