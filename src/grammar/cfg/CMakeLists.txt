quire_library(cfg
  SOURCES chart.cpp closure.cpp network.cpp nfa.cpp nfa_free_text.cpp nfa_utf8.cpp
  PUBLIC quire_regex
  PRIVATE deps::utf8proc)
