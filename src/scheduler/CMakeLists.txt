quire_library(scheduler SOURCES adapter_policy.cpp draft_policy.cpp fair_queue.cpp prompt_budget.cpp scheduler.cpp PUBLIC quire_cache)
