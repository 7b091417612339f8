quire_library(scheduler SOURCES draft_policy.cpp scheduler.cpp slow_lane.cpp PUBLIC quire_cache)
