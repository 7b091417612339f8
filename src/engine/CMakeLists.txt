quire_library(engine
  SOURCES channel.cpp choice.cpp drafter.cpp engine.cpp job.cpp loaded_model.cpp memory_fit.cpp
          model_folders.cpp waker.cpp
  PRIVATE quire_model quire_sampling quire_scheduler quire_text)

# The fingerprint must change whenever a result can, so it covers the sources that decide the arithmetic.
set(folders kernels src/backend src/model src/sampling)
list(TRANSFORM folders REPLACE .+ ${PROJECT_SOURCE_DIR}/\\0/*)
file(GLOB_RECURSE arithmetic ${folders})
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${arithmetic})
set(digest "")
foreach(path IN LISTS arithmetic)
  file(SHA256 ${path} file_digest)
  string(SHA256 digest "${digest}${file_digest}")
endforeach()
set_source_files_properties(loaded_model.cpp PROPERTIES COMPILE_DEFINITIONS QUIRE_ARITHMETIC_DIGEST="${digest}")
