quire_library(base
  SOURCES checksum.cpp field.cpp files.cpp json.cpp machine.cpp progress.cpp sha256.cpp
    stop_signal.cpp
  PUBLIC fmt::fmt nlohmann_json::nlohmann_json spdlog::spdlog Threads::Threads
  PRIVATE deps::xxhash OpenSSL::Crypto)
