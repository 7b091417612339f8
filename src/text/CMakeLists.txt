quire_library(text
  SOURCES
    added_tokens.cpp bert_text.cpp bpe.cpp builtin_chat.cpp charsmap.cpp chat_template.cpp class_steps.cpp
    detokenizer.cpp gguf_tokenizer.cpp input_encoder.cpp json_tokenizer.cpp marked_text.cpp prompt_encoder.cpp
    regex.cpp sentencepiece_tokenizer.cpp stop_matcher.cpp tokenizer.cpp tokenizer_config.cpp tokenizer_file.cpp
    tokenizer_steps.cpp truncation.cpp unigram.cpp utf8.cpp vocab_files.cpp vocabulary.cpp word_piece.cpp
    jinja/expression_parser.cpp jinja/filters.cpp jinja/globals.cpp jinja/interpreter.cpp jinja/lexer.cpp
    jinja/members.cpp jinja/operators.cpp jinja/parser.cpp jinja/predicates.cpp jinja/printing.cpp
    jinja/sequence_filters.cpp jinja/strings.cpp jinja/value.cpp
  PUBLIC quire_model_files
  PRIVATE deps::pcre2 deps::sentencepiece deps::utf8proc OpenSSL::Crypto)
