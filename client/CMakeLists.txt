add_library(lanewise_client STATIC client.cc)
add_library(lanewise::client ALIAS lanewise_client)
target_link_libraries(lanewise_client PUBLIC lanewise_proto)

add_executable(lanewise cli/call.cc cli/main.cc cli/print.cc)
target_compile_definitions(lanewise PRIVATE LANEWISE_VERSION="${PROJECT_VERSION}")
target_link_libraries(lanewise PRIVATE
  lanewise_client lanewise_weights absl::str_format absl::synchronization CLI11::CLI11)

add_executable(lanewise-demo demo/demo.cc)
target_link_libraries(lanewise-demo PRIVATE lanewise_client lanewise_weights absl::str_format)
