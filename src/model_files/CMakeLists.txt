quire_library(model_files
  SOURCES gguf_config.cpp gguf_file.cpp gguf_names.cpp gguf_vocabulary.cpp model_files.cpp sentence_modules.cpp
  PUBLIC quire_base)
