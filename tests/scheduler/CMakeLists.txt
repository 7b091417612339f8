quire_test(scheduler SOURCES scheduler_test.cpp state_test.cpp LIBRARIES quire_scheduler)
