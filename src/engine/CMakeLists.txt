quire_library(engine
  SOURCES accepted_request.cpp adapter_registry.cpp cache_sizing.cpp channel.cpp choice.cpp drafter.cpp engine.cpp
          fingerprint.cpp inbox.cpp live_control.cpp loaded_model.cpp mask_workers.cpp memory_fit.cpp memory_plan.cpp
          model_folders.cpp model_options.cpp new_weights.cpp open_requests.cpp opened_model.cpp pooling.cpp
          request_checks.cpp request_handle.cpp speculation_plan.cpp state_budget.cpp step_loop.cpp waker.cpp
  PUBLIC quire_model
  PRIVATE quire_grammar quire_hub quire_kernels_cpu quire_sampling quire_scheduler quire_speculation quire_text)
