find_package(CLI11 CONFIG REQUIRED GLOBAL)
find_package(spdlog CONFIG REQUIRED)

add_library(lanewise_server STATIC
  models/call.cc
  models/catalog.cc
  models/dense_model.cc
  models/depthwise_model.cc
  models/head_layout.cc
  models/heads_model.cc
  models/manifest.cc
  models/model.cc
  models/sparse_model.cc
  models/tensor_finder.cc
  rpc/lanewise_service.cc
  rpc/open_inference_codec.cc
  rpc/open_inference_service.cc
  rpc/server.cc
  schedule/runner.cc)
target_compile_definitions(lanewise_server PUBLIC LANEWISE_VERSION="${PROJECT_VERSION}")
target_link_libraries(lanewise_server PUBLIC
  lanewise_kernels lanewise_open_inference_proto lanewise_proto lanewise_weights
  absl::str_format gRPC::grpc++_reflection)

add_executable(lanewise-server main.cc)
target_link_libraries(lanewise-server PRIVATE
  lanewise_server absl::synchronization CLI11::CLI11 spdlog::spdlog)
