quire_library(engine
  SOURCES accepted_request.cpp channel.cpp choice.cpp drafter.cpp engine.cpp loaded_model.cpp mask_workers.cpp memory_fit.cpp
          model_folders.cpp model_options.cpp request_checks.cpp request_handle.cpp state_budget.cpp step_loop.cpp waker.cpp
  PRIVATE quire_grammar quire_hub quire_kernels_cpu quire_model quire_sampling quire_scheduler quire_speculation quire_text)
