# What find_package(Quire) reads: Quire::attention, and Quire::engine if that was installed too.
include(${CMAKE_CURRENT_LIST_DIR}/QuireAttention.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/QuireEngine.cmake OPTIONAL)
