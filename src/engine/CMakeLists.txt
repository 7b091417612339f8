quire_library(engine
  SOURCES channel.cpp choice.cpp drafter.cpp engine.cpp job.cpp loaded_model.cpp memory_fit.cpp
          model_folders.cpp waker.cpp
  PRIVATE quire_model quire_sampling quire_scheduler quire_text)
