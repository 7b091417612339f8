quire_library(serving
  SOURCES choice_decoder.cpp errors.cpp footprint.cpp generation_defaults.cpp metrics.cpp origin.cpp
    pooling_request.cpp pooling_run.cpp request.cpp response_store.cpp run.cpp served_model.cpp service.cpp
  PUBLIC quire_chat quire_engine
  PRIVATE quire_hub quire_model prometheus-cpp::core)
