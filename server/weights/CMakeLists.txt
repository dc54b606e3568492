find_package(nlohmann_json CONFIG REQUIRED GLOBAL)

add_library(lanewise_weights STATIC
  checkpoint.cc
  file.cc
  json.cc
  npy.cc
  npy_header.cc
  safetensors.cc
  stored_tensor.cc)
target_link_libraries(lanewise_weights PUBLIC lanewise_base nlohmann_json::nlohmann_json)
