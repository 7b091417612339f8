quire_library(api
  SOURCES
    answer_parser.cpp
    answer_shape.cpp
    call_parser.cpp
    choice_decoder.cpp
    conversation.cpp
    dialect.cpp
    errors.cpp
    fields.cpp
    generation_defaults.cpp
    grammars.cpp
    metrics.cpp
    openai_chat.cpp
    openai_format.cpp
    openai_request.cpp
    page_state.cpp
    prompter.cpp
    reply.cpp
    run.cpp
    schema.cpp
    service.cpp
    shape.cpp
    template_input.cpp
  PUBLIC quire_base quire_engine quire_text
  PRIVATE quire_checkpoint quire_sampling prometheus-cpp::core)
