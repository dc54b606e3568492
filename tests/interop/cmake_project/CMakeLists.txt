# An outside project, which test_cmake.py builds against an installed Lanewise.
cmake_minimum_required(VERSION 3.25)
project(outside LANGUAGES CXX)

find_package(lanewise 0.1 REQUIRED)
if(NOT EXISTS ${lanewise_PROTO_DIR}/lanewise/v1/service.proto)
  message(FATAL_ERROR "The schemas are not installed")
endif()

add_executable(outside main.cc)
target_link_libraries(outside PRIVATE lanewise::client lanewise::kernels)
