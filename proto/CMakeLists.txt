# A current Protocol Buffers ships a CMake package; Debian 12's is found by CMake's own module.
find_package(Protobuf CONFIG QUIET GLOBAL)
if(NOT Protobuf_FOUND)
  find_package(Protobuf REQUIRED GLOBAL)
endif()
# Found by name, so that a cross build runs the build machine's own.
find_program(LANEWISE_PROTOC protoc REQUIRED)
# manifest.proto imports this. It comes with the library, which in a cross build is not beside protoc.
find_path(LANEWISE_PROTOBUF_SCHEMAS google/protobuf/descriptor.proto REQUIRED)

# lanewise_proto_library(<target> [FROM <folder>] [MESSAGES <names>] [SERVICES <names>]), names without ".proto".
function(lanewise_proto_library target)
  cmake_parse_arguments(arg "" "FROM" "MESSAGES;SERVICES" ${ARGN})
  if(NOT arg_FROM)
    set(arg_FROM ${CMAKE_CURRENT_SOURCE_DIR})
  endif()
  set(out ${CMAKE_CURRENT_BINARY_DIR})
  set(protos ${arg_MESSAGES} ${arg_SERVICES})
  list(TRANSFORM protos APPEND .proto)
  list(TRANSFORM protos PREPEND ${arg_FROM}/)
  add_library(${target} STATIC)
  foreach(name IN LISTS arg_MESSAGES arg_SERVICES)
    set(files ${out}/${name}.pb.cc ${out}/${name}.pb.h)
    set(flags --cpp_out=${out})
    if(name IN_LIST arg_SERVICES)
      list(APPEND files ${out}/${name}.grpc.pb.cc ${out}/${name}.grpc.pb.h)
      list(APPEND flags --grpc_out=${out} --plugin=protoc-gen-grpc=${LANEWISE_GRPC_PLUGIN})
    endif()
    add_custom_command(OUTPUT ${files} DEPENDS ${protos}
      COMMAND ${LANEWISE_PROTOC} -I . -I ${LANEWISE_PROTOBUF_SCHEMAS} ${flags} ${name}.proto
      WORKING_DIRECTORY ${arg_FROM})
    target_sources(${target} PRIVATE ${files})
  endforeach()
  target_include_directories(${target} SYSTEM PUBLIC $<BUILD_INTERFACE:${out}>)
  target_link_libraries(${target} PUBLIC protobuf::libprotobuf)
  if(arg_SERVICES)
    target_link_libraries(${target} PUBLIC gRPC::grpc++)
  endif()
endfunction()

lanewise_proto_library(lanewise_manifest_proto MESSAGES lanewise/v1/manifest)

# Only the schema is taken from ONNX, so the programs need none of its libraries.
find_path(LANEWISE_ONNX_DIR onnx/onnx.proto REQUIRED)
# The lite runtime is turned off, since Survey needs descriptors to estimate a file's memory.
file(READ ${LANEWISE_ONNX_DIR}/onnx/onnx.proto schema)
string(REPLACE "option optimize_for = LITE_RUNTIME;" "" schema "${schema}")
file(CONFIGURE OUTPUT schemas/onnx/onnx.proto CONTENT "@schema@" @ONLY)
lanewise_proto_library(lanewise_onnx_proto FROM ${CMAKE_CURRENT_BINARY_DIR}/schemas MESSAGES onnx/onnx)

if(NOT LANEWISE_SERVICE)
  return()
endif()

find_package(gRPC CONFIG REQUIRED GLOBAL)
find_program(LANEWISE_GRPC_PLUGIN grpc_cpp_plugin REQUIRED)

lanewise_proto_library(lanewise_proto
  MESSAGES lanewise/v1/tensor
  SERVICES lanewise/v1/admin lanewise/v1/service)
target_sources(lanewise_proto PRIVATE library_logs.cc wire.cc)
target_link_libraries(lanewise_proto PUBLIC lanewise_base lanewise_manifest_proto)
if(TARGET absl::log_initialize)
  target_link_libraries(lanewise_proto PRIVATE absl::log_globals absl::log_initialize absl::log_sink_registry)
endif()

# These are a library of their own, so that a program can link the Lanewise client beside another
# copy of the same standard schemas.
lanewise_proto_library(lanewise_standard_protos
  SERVICES health/health inference/open_inference reflection/reflection)
