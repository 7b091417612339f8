quire_library(chat
  SOURCES conversation.cpp output_grammar.cpp prompter.cpp template_input.cpp template_traits.cpp
    formats/call_format.cpp formats/call_text.cpp formats/formats.cpp formats/grammar_parts.cpp
    formats/gemma4.cpp formats/glm.cpp formats/harmony.cpp formats/json.cpp formats/pythonic.cpp formats/qwen_xml.cpp
    parsers/call_reader.cpp parsers/json_call_reader.cpp parsers/literal_arguments.cpp parsers/output_parser.cpp
    parsers/tagged_arguments.cpp parsers/transcript.cpp
  PUBLIC quire_grammar quire_text)
