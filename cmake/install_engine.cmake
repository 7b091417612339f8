# What `cmake --install` installs of the engine. The component `engine` is the program, the CUDA backend and the
# libraries that they load, which is also what the wheel holds. `library` is the engine for C++ programs.

set_property(TARGET quire PROPERTY INSTALL_RPATH $ORIGIN/${libraries_from_programs}/quire)
set_property(TARGET quire_shared PROPERTY INSTALL_RPATH $ORIGIN/quire)

install(TARGETS quire COMPONENT engine)
install(TARGETS quire_shared EXPORT QuireEngine COMPONENT library INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(EXPORT QuireEngine NAMESPACE Quire:: DESTINATION ${package_folder} COMPONENT library)
install(FILES include/quire/engine.h DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/quire COMPONENT library)
install(DIRECTORY configs DESTINATION ${CMAKE_INSTALL_DATADIR}/quire COMPONENT engine)
if(QUIRE_CUDA)
  set_property(TARGET quire_cuda PROPERTY INSTALL_RPATH $ORIGIN/quire ${CUDAToolkit_LIBRARY_DIR})
  if(SKBUILD)
    # On a machine without the toolkit, NVIDIA's own wheels are beside this one.
    set_property(TARGET quire_cuda APPEND PROPERTY INSTALL_RPATH
      $ORIGIN/../../nvidia/cu13/lib $ORIGIN/../../nvidia/nccl/lib)
  endif()
  install(TARGETS quire_cuda LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR} COMPONENT engine)
endif()

# Libraries that a packager supplies stay where they are. Those of .deps come along.
if(NOT deps)
  set_target_properties(quire quire_shared PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  return()
endif()

install(CODE "
  set(deps [[${deps}]])
  set(program [[$<TARGET_FILE:quire>]])
  set(library_folder [[${CMAKE_INSTALL_LIBDIR}/quire]])
  set(license_folder [[${CMAKE_INSTALL_DOCDIR}/bundled]])
  set(index [[${PROJECT_BINARY_DIR}/bundled/README]])
  include([[${CMAKE_CURRENT_LIST_DIR}/bundle.cmake]])"
  COMPONENT engine)

# A process has one libstdc++, the one that its program finds. So a program that links the engine must link the
# bundled one too, which the other bundled libraries need and which is newer than most compilers' own.
set(cxx_runtime $<INSTALL_PREFIX>)
cmake_path(APPEND cxx_runtime ${CMAKE_INSTALL_LIBDIR} quire libstdc++.so.6)
target_link_libraries(quire_shared INTERFACE $<INSTALL_INTERFACE:${cxx_runtime}>)
