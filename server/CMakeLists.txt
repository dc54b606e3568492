add_subdirectory(weights)

# Models and scheduling need no gRPC, so the sanitizers always see them.
add_library(lanewise_schedule STATIC
  models/backends.cc
  models/budget.cc
  models/built_in.cc
  models/call.cc
  models/catalog.cc
  models/chain_model.cc
  models/chain_repeats.cc
  models/chain_steps.cc
  models/codec/builder.cc
  models/codec/config.cc
  models/codec/decoders.cc
  models/codec/model.cc
  models/config_section.cc
  models/dense_model.cc
  models/depthwise_model.cc
  models/fingerprint.cc
  models/graph_model.cc
  models/head_layout.cc
  models/heads_model.cc
  models/known_tensors.cc
  models/loader.cc
  models/manifest.cc
  models/model.cc
  models/onnx/digest.cc
  models/onnx/flatten.cc
  models/onnx/parse.cc
  models/onnx/read.cc
  models/onnx/source.cc
  models/predictor_config.cc
  models/predictor_model.cc
  models/predictor_tensors.cc
  models/predictor_weights.cc
  models/references.cc
  models/sparse_model.cc
  models/stacked_model.cc
  models/store.cc
  models/survey.cc
  models/tensor_finder.cc
  models/voice_config.cc
  schedule/forecast.cc
  schedule/listening.cc
  schedule/queues.cc
  schedule/scheduler.cc
  schedule/sequences.cc
  schedule/timings.cc)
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

add_library(lanewise_server STATIC
  memory/allocator.cc
  memory/guard.cc
  observe/logging.cc
  observe/metrics.cc
  rpc/address.cc
  rpc/admin_service.cc
  rpc/answer.cc
  rpc/connections.cc
  rpc/dispatcher.cc
  rpc/handover.cc
  rpc/health_service.cc
  rpc/lanewise_methods.cc
  rpc/listener.cc
  rpc/listing_services.cc
  rpc/message_io.cc
  rpc/metrics_endpoint.cc
  rpc/open_inference_codec.cc
  rpc/open_inference_methods.cc
  rpc/peer.cc
  rpc/reflection_service.cc
  rpc/server.cc
  rpc/server_call.cc
  rpc/tokens.cc
  rpc/transport.cc)
target_compile_definitions(lanewise_server PUBLIC LANEWISE_VERSION="${PROJECT_VERSION}")
target_link_libraries(lanewise_server PUBLIC
  lanewise_standard_protos lanewise_proto lanewise_schedule
  OpenSSL::Crypto spdlog::spdlog ${LANEWISE_MICROHTTPD} ${LANEWISE_PROMETHEUS_CORE})
if(NOT CMAKE_BUILD_TYPE STREQUAL "Sanitize")
  find_library(LANEWISE_TCMALLOC tcmalloc_minimal REQUIRED)
  target_link_libraries(lanewise_server PUBLIC ${LANEWISE_TCMALLOC})
  set_source_files_properties(memory/allocator.cc PROPERTIES COMPILE_DEFINITIONS LANEWISE_TCMALLOC)
endif()
# The kernel's header for TCP, which it needs, clashes with the C library's.
set_source_files_properties(rpc/peer.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

add_executable(lanewise-server flags.cc main.cc mount.cc signals.cc)
target_link_libraries(lanewise-server PRIVATE lanewise_server absl::synchronization CLI11::CLI11)
lanewise_compile_together(lanewise_server lanewise-server)
# Parsing flags needs no speed, and compiles in half the time without it.
target_compile_options(lanewise-server PRIVATE -O1)
