find_package(nlohmann_json CONFIG REQUIRED GLOBAL)
# Debian's CMake package for libzip fails unless its command-line tools are installed too.
find_library(LANEWISE_ZIP zip REQUIRED)

add_library(lanewise_weights STATIC
  checkpoint.cc
  file.cc
  file_watch.cc
  json.cc
  npy.cc
  npy_header.cc
  npz.cc
  replace_file.cc
  safetensors.cc
  stored_tensor.cc
  torch_names.cc)
target_link_libraries(lanewise_weights PUBLIC lanewise_base nlohmann_json::nlohmann_json
  PRIVATE ${LANEWISE_ZIP})
lanewise_compile_together(lanewise_weights)
