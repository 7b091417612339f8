quire_test(cli SOURCES batch_test.cpp command_line_test.cpp options_test.cpp LIBRARIES quire_cli)
quire_unite(cli_test)
