# libFuzzer targets, which fuzz.py drives.
foreach(name IN ITEMS graph manifest npy request safetensors)
  add_executable(fuzz_${name} ${name}_fuzzer.cc)
  target_link_libraries(fuzz_${name} PRIVATE lanewise_server absl::synchronization)
  if(CMAKE_CXX_FLAGS MATCHES "fuzzer-no-link")
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  else()
    # A build without libFuzzer cannot link the targets, and defines them only to lint them.
    set_target_properties(fuzz_${name} PROPERTIES EXCLUDE_FROM_ALL ON)
  endif()
endforeach()
