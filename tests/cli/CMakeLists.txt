quire_test(cli SOURCES command_line_test.cpp guidance_test.cpp options_test.cpp yaml_config_test.cpp LIBRARIES quire_cli)
