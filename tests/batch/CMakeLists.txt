quire_test(batch SOURCES batch_test.cpp columns_test.cpp table_test.cpp LIBRARIES quire_batch)

# For tests/e2e/test_batch_resume.py.
add_library(no_locks MODULE no_locks.cpp)
