# `cmake --install`. Runtime is the two programs. Development is what find_package(lanewise) needs,
# and the schemas.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

# Headers include each other by paths from the project's root, such as client/client.h, so they are
# installed under a folder of their own.
set(headers ${CMAKE_INSTALL_INCLUDEDIR}/lanewise)
set(package ${CMAKE_INSTALL_LIBDIR}/cmake/lanewise)

set(libraries base kernels_common kernels)
install(DIRECTORY kernels DESTINATION ${headers} COMPONENT Development
        FILES_MATCHING PATTERN "*.h" PATTERN body EXCLUDE PATTERN simd EXCLUDE
        PATTERN opencl EXCLUDE PATTERN roofline EXCLUDE)

if(LANEWISE_SERVICE)
  list(APPEND libraries manifest_proto proto client)
  install(TARGETS lanewise-server lanewise COMPONENT Runtime)
  install(FILES client/caller.h client/calls.h client/client.h client/codec.h client/options.h
                client/parts.h client/sequence.h client/transport.h
          DESTINATION ${headers}/client COMPONENT Development)
  install(FILES proto/wire.h DESTINATION ${headers}/proto COMPONENT Development)
  install(DIRECTORY ${PROJECT_BINARY_DIR}/proto/lanewise DESTINATION ${headers}
          COMPONENT Development FILES_MATCHING PATTERN "*.h")
  install(DIRECTORY proto/lanewise DESTINATION ${CMAKE_INSTALL_DATADIR}/lanewise/proto
          COMPONENT Development)
endif()

foreach(name IN LISTS libraries)
  set_target_properties(lanewise_${name} PROPERTIES EXPORT_NAME ${name})
  install(TARGETS lanewise_${name} EXPORT lanewise COMPONENT Development
          INCLUDES DESTINATION ${headers})
endforeach()
install(EXPORT lanewise NAMESPACE lanewise:: FILE lanewise-targets.cmake DESTINATION ${package}
        COMPONENT Development)

configure_package_config_file(cmake/lanewise-config.cmake.in lanewise-config.cmake
  INSTALL_DESTINATION ${package} PATH_VARS CMAKE_INSTALL_DATADIR)
write_basic_package_version_file(lanewise-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/lanewise-config.cmake
              ${PROJECT_BINARY_DIR}/lanewise-config-version.cmake
        DESTINATION ${package} COMPONENT Development)
