quire_library(cache
  SOURCES block_manager.cpp cache_layout.cpp page_pool.cpp state_manager.cpp state_pool.cpp
  PUBLIC quire_base)
