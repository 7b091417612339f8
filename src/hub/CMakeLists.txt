quire_library(hub
  SOURCES blob.cpp curl_handle.cpp gguf_download.cpp hub.cpp hub_client.cpp hub_url.cpp repository.cpp retry.cpp
    transfer.cpp
  PUBLIC quire_base
  PRIVATE quire_checkpoint CURL::libcurl OpenSSL::Crypto)
