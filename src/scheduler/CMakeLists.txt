quire_library(scheduler SOURCES draft_policy.cpp scheduler.cpp PUBLIC quire_cache)
