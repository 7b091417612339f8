quire_test(scheduler SOURCES adapter_policy_test.cpp scheduler_test.cpp state_test.cpp LIBRARIES quire_scheduler)
