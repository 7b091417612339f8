quire_library(chat
  SOURCES conversation.cpp output_grammar.cpp prompter.cpp template_input.cpp template_traits.cpp
    parsers/output_parser.cpp parsers/tool_call_parser.cpp
  PUBLIC quire_grammar quire_text)
quire_unite(quire_chat)
