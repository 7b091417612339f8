quire_library(api
  SOURCES
    block_writer.cpp common_fields.cpp custom_tools.cpp endpoints.cpp errors.cpp media.cpp token_fields.cpp
    unread_fields.cpp
    anthropic/reply.cpp anthropic/request.cpp anthropic/turns.cpp
    openai/reply.cpp openai/request.cpp
    pooling/prompts.cpp pooling/reply.cpp pooling/request.cpp
    responses/input.cpp responses/reply.cpp responses/request.cpp responses/tools.cpp
    tokens/reply.cpp tokens/request.cpp
  PUBLIC quire_serving
  PRIVATE OpenSSL::Crypto)
