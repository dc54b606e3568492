# A .deb of the two programs, for `cpack`. dpkg-shlibdeps finds what they depend on.
install(FILES ${PROJECT_SOURCE_DIR}/LICENSE RENAME copyright
        DESTINATION ${CMAKE_INSTALL_DOCDIR} COMPONENT Manual)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs DESTINATION ${CMAKE_INSTALL_DOCDIR} COMPONENT Manual)
install(FILES ${PROJECT_SOURCE_DIR}/README.md ${PROJECT_SOURCE_DIR}/CHANGELOG.md
        DESTINATION ${CMAKE_INSTALL_DOCDIR} COMPONENT Manual)
# The manual links to the schemas for every op's options.
install(DIRECTORY ${PROJECT_SOURCE_DIR}/proto/lanewise DESTINATION ${CMAKE_INSTALL_DOCDIR}/proto
        COMPONENT Manual)

set(LANEWISE_MAINTAINER "The Lanewise project" CACHE STRING
    "The .deb's Maintainer field. A packager gives their own, as Name <address>")

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR}/packages)
set(CPACK_PACKAGE_CONTACT "${LANEWISE_MAINTAINER}")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Text-to-speech voices and their kernels, served over gRPC")
string(CONCAT CPACK_PACKAGE_DESCRIPTION
    "lanewise-server runs voices, codecs and single layers for remote callers.\n"
    "lanewise writes its manifest, calls it and measures it.")
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_STRIP_FILES ON)
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_COMPONENTS_ALL Runtime Manual)
set(CPACK_COMPONENTS_GROUPING ALL_COMPONENTS_IN_ONE)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION net)
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS ca-certificates)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
include(CPack)
