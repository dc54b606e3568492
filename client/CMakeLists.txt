add_library(lanewise_client STATIC
  channel.cc
  client.cc
  codec.cc
  connection.cc
  parts.cc
  sequence.cc
  stream_transport.cc
  target.cc
  transport.cc
  unary_transport.cc)
add_library(lanewise::client ALIAS lanewise_client)
target_link_libraries(lanewise_client PUBLIC lanewise_proto absl::str_format Threads::Threads)

find_package(ZLIB REQUIRED)

add_library(lanewise_commands STATIC
  bench/cases.cc
  bench/command.cc
  bench/frame_case.cc
  bench/graph_profile.cc
  bench/kernels.cc
  bench/models.cc
  bench/timing.cc
  cli/call.cc
  cli/call_input.cc
  cli/check.cc
  cli/connect.cc
  cli/devices.cc
  cli/init.cc
  cli/inspect.cc
  cli/local_models.cc
  cli/report.cc
  cli/servers.cc
  cli/suggest.cc
  cli/suggest_layers.cc
  cli/uploads.cc
  load/chart.cc
  load/codec_listeners.cc
  load/command.cc
  load/driver.cc
  load/findings.cc
  load/generator.cc
  load/histogram.cc
  load/listeners.cc
  load/made_inputs.cc
  load/page.cc
  load/script.cc
  load/sentences.cc
  load/speech_inputs.cc
  load/summary.cc
  load/tally.cc
  load/voice_listeners.cc)
target_link_libraries(lanewise_commands PUBLIC
  lanewise_client lanewise_roofline lanewise_schedule ZLIB::ZLIB)
target_compile_definitions(lanewise_commands PUBLIC LANEWISE_VERSION="${PROJECT_VERSION}")
target_include_directories(lanewise_commands SYSTEM PRIVATE ${LANEWISE_XXHASH_DIR})

add_executable(lanewise cli/arguments.cc cli/main.cc)
target_link_libraries(lanewise PRIVATE lanewise_commands absl::synchronization CLI11::CLI11)
# Parsing flags needs no speed, and compiles in half the time without it.
target_compile_options(lanewise PRIVATE -O1)
lanewise_compile_together(lanewise_client lanewise_commands lanewise)

add_executable(lanewise-demo demo/demo.cc)
target_link_libraries(lanewise-demo PRIVATE lanewise_client lanewise_weights)
