quire_test(regex
  SOURCES dfa_test.cpp formats_test.cpp read_regex_test.cpp regex_test.cpp
  LIBRARIES quire_cfg quire_formats quire_regex deps::pcre2 deps::utf8proc)
