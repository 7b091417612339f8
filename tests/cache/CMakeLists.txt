quire_test(cache SOURCES block_manager_test.cpp page_pool_test.cpp LIBRARIES quire_cache)
