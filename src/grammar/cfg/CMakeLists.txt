quire_library(cfg
  SOURCES chart.cpp closure.cpp gbnf.cpp lark.cpp network.cpp nfa.cpp nfa_free_text.cpp nfa_utf8.cpp notation_reader.cpp
  PUBLIC quire_regex
  PRIVATE quire_text)
