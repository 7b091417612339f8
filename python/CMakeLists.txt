# build/python/quire is the package as pip would install it, for the tests and the examples.
set(package ${PROJECT_BINARY_DIR}/python/quire)
file(MAKE_DIRECTORY ${package}/bin)
file(CREATE_LINK ${PROJECT_BINARY_DIR}/quire ${package}/bin/quire SYMBOLIC)
file(GLOB modules CONFIGURE_DEPENDS quire/*.py)
foreach(module IN LISTS modules)
  cmake_path(GET module FILENAME name)
  file(CREATE_LINK ${module} ${package}/${name} SYMBOLIC)
endforeach()
