quire_test(cfg SOURCES chart_test.cpp network_test.cpp notations_test.cpp LIBRARIES quire_cfg quire_text)
