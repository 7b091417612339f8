# What `cmake --install` installs of the attention library, and the CMake package. The component `runtime` is what
# programs load, and `development` what builds them.

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)
file(RELATIVE_PATH libraries_from_programs ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})

# Highway's small library comes along, in a folder where it hides no other copy, so the prefix needs no .deps.
get_target_property(highway_type hwy::hwy TYPE)
if(highway_type STREQUAL SHARED_LIBRARY)
  install(IMPORTED_RUNTIME_ARTIFACTS hwy::hwy DESTINATION ${CMAKE_INSTALL_LIBDIR}/quire COMPONENT runtime)
endif()
set_property(TARGET quire_attention PROPERTY INSTALL_RPATH $ORIGIN/quire)
if(QUIRE_CUDA)
  set_property(TARGET quire_attention APPEND PROPERTY INSTALL_RPATH ${CUDAToolkit_LIBRARY_DIR})
endif()

install(TARGETS quire_attention EXPORT QuireAttention
  LIBRARY COMPONENT runtime NAMELINK_COMPONENT development
  INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
# Highway is under the same licence.
install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DOCDIR} COMPONENT runtime)
install(FILES include/quire/attention.h DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/quire COMPONENT development)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/Quire)
install(EXPORT QuireAttention NAMESPACE Quire:: DESTINATION ${package_folder} COMPONENT development)
write_basic_package_version_file(QuireConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/QuireConfig.cmake ${PROJECT_BINARY_DIR}/QuireConfigVersion.cmake
  DESTINATION ${package_folder} COMPONENT development)
