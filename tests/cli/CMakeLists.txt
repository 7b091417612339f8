quire_test(cli SOURCES batch_table_test.cpp batch_test.cpp command_line_test.cpp options_test.cpp LIBRARIES quire_cli)
quire_unite(cli_test)

# For tests/e2e/test_batch_resume.py.
add_library(no_locks MODULE no_locks.cpp)
