# `cpack` makes quire-VERSION-linux-CPU.tar.gz of all that `cmake --install` installs.

set(CPACK_GENERATOR TGZ)
set(CPACK_PACKAGE_FILE_NAME quire-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR})
set(CPACK_PACKAGE_CHECKSUM SHA256)
set(CPACK_STRIP_FILES ON)
set(CPACK_SOURCE_GENERATOR "")  # Its archive would take in .deps and the build.
include(CPack)
